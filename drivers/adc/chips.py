"""The ADC drivers that `hall.adc` can select."""

from typing import Literal

from drivers.adc.ad7689 import Ad7689
from drivers.adc.ads8688 import Ads8688
from drivers.adc.base import Adc
from drivers.adc.mcp3208 import Mcp3208

AdcName = Literal["ads8688", "ad7689", "mcp3208"]
ADC_DRIVERS: dict[AdcName, type[Adc]] = {
    "ads8688": Ads8688,
    "ad7689": Ad7689,
    "mcp3208": Mcp3208,
}
