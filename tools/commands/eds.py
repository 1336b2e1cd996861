"""`hallservo eds`: prints the EDS of the axis's CANopen node."""

from tools.options import ConfigArgument, resolve_config_path


def run_command(config: ConfigArgument = None) -> None:
    """Print the axis's EDS. With CONFIG, the default values come from that configuration.

    Example: hallservo eds > hallservo.eds
    """
    from controller.config.loader import load_config
    from controller.service.startup import build_configured_object_table
    from drivers.canopen_stack.eds import format_eds

    settings = load_config(resolve_config_path(config, config is None)).settings
    print(format_eds(build_configured_object_table(settings), settings.master.node_id))
