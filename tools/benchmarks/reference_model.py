"""The reference rig's Hall array and sweep.

`python -m tools.benchmarks.reference_model` rebuilds the bundled position models from them.
"""

from pathlib import Path

import numpy as np

import models.position
from controller.storage.files import write_atomic
from models.plant.hall_array import HallArray, HallArraySettings
from models.position.magnet import Magnet
from models.position.model import get_bundled_model_name
from models.position.training.trainer import PAPER_NODES, train_position_model

SWEEP_MM = np.linspace(0, 11.99, 1200)


def create_reference_array(seed: int, settings: HallArraySettings | None = None) -> HallArray:
    return HallArray(
        Magnet().compute_field_mt, settings or HallArraySettings(), np.random.default_rng(seed)
    )


def rebuild_bundled_models(output_directory: Path) -> None:
    fields_mt = create_reference_array(0).simulate_sweep_mt(SWEEP_MM)
    for paper, node_count in ((False, None), (True, PAPER_NODES[0])):
        model = train_position_model(
            SWEEP_MM, fields_mt, simulated=True, paper=paper, node_count=node_count
        )
        write_atomic(output_directory / get_bundled_model_name(paper), model.content)


if __name__ == "__main__":
    rebuild_bundled_models(Path(models.position.__file__).parent)
