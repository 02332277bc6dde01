"""Vela's configuration: what a system's memories are like, and what each of them holds.

A user's is checked here, as Vela ignores a misspelt key, and does not say which value is bad.
"""

import configparser
import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tosagen.deploy.ethos_u.budget import DRAM, FLASH, SRAM
from tosagen.errors import TosagenError
from tosagen.files import AnyPath, read_file
from tosagen.json_files import check_names
from tosagen.tools import VELA

DEFAULT_MEMORY_MODE = "Shared_Sram"
"""Vela's own default for U65 and U85 needs fast scratch memory, which firmware may not supply."""

_MEMORIES = {"Sram": SRAM, "Dram": DRAM, "OnChipFlash": FLASH, "OffChipFlash": FLASH}
_USES = ("const", "arena", "cache")
_COUNTS = ("burst_length", "read_latency", "write_latency", "ports_used", "max_reads", "max_writes")

_Kind = tuple[str, str]
"""A pattern for values, and what it means."""
_NUMBER = (r"(?=[.0]*[1-9])(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", "a positive number")
_WHOLE = (r"\d+", "a whole number")
_MEMORY = ("|".join(_MEMORIES), " or ".join(_MEMORIES))
_PORT = ("Axi0|Axi1", "Axi0 or Axi1")
_KEYS: Mapping[str, Mapping[str, _Kind]] = {
    "System_Config": {
        "core_clock": _NUMBER,
        "axi0_port": _MEMORY,
        "axi1_port": _MEMORY,
        **{f"{memory}_clock_scale": _NUMBER for memory in _MEMORIES},
        **{f"{memory}_{count}": _WHOLE for memory in _MEMORIES for count in _COUNTS},
    },
    "Memory_Mode": {
        **{f"{use}_mem_area": _PORT for use in _USES},
        "arena_cache_size": _WHOLE,
    },
}


class Place(NamedTuple):
    memory: str
    """SRAM, FLASH or DRAM."""
    port: int
    """The AXI port through which the NPU reaches it."""


class Layout(NamedTuple):
    """Where a memory mode puts each buffer."""

    constants: Place
    scratch: Place
    fast_scratch: Place

    @property
    def constants_count_as(self) -> str:
        return SRAM if self.constants.memory == SRAM else FLASH


class Configuration:
    """A user's file, if any, and those of Vela's own sections that it does not define."""

    def __init__(self, path: AnyPath | None) -> None:
        self._parser = _parser()
        if path:
            try:
                self._parser.read_string(read_file(path).decode("utf-8-sig"), "the file")
            except UnicodeDecodeError:
                raise TosagenError(f"{path}: not UTF-8: save it as UTF-8") from None
            except configparser.Error as error:
                raise TosagenError(f"{path}: {' '.join(str(error).split())}") from None
        own = _parser()
        own.read_string(own_file("Arm/vela.ini").read_text("utf-8"))
        self._parser.read_dict({name: own[name] for name in own if name not in self._parser})

    def define_system(self, name: str, keys: Mapping[str, object]) -> None:
        self._parser[f"System_Config.{name}"] = {key: str(value) for key, value in keys.items()}

    def section(self, name: str, heirs: tuple[str, ...] = ()) -> dict[str, str]:
        """Check a section, and give its keys with those that it inherits."""
        kind = name.partition(".")[0]
        if name in heirs:
            raise TosagenError(f"[{name}] inherits from itself")
        if name not in self._parser or kind not in _KEYS:
            place = f", from which [{heirs[-1]}] inherits" if heirs else ""
            others = [n.partition(".")[2] for n in self._parser if n.startswith(f"{kind}.")]
            raise TosagenError(
                f"there is no section [{name}]{place}; there are {', '.join(others)}"
            )
        keys = dict(self._parser[name])
        _check_keys(keys, kind, f"[{name}]")
        parent = keys.pop("inherit", None)
        return (self.section(parent, (*heirs, name)) if parent else {}) | keys

    def layout(self, system_config: str, memory_mode: str) -> Layout:
        """Vela reads a missing key as the first port, and as SRAM."""
        system = self.section(f"System_Config.{system_config}")
        mode = self.section(f"Memory_Mode.{memory_mode}")
        ports = (int(mode.get(f"{use}_mem_area", "Axi0")[-1]) for use in _USES)
        return Layout(*(Place(_MEMORIES[system.get(f"axi{n}_port", "Sram")], n) for n in ports))

    def as_file(self, system_config: str, memory_mode: str) -> bytes:
        """Only these two sections, with what they inherit."""
        system, mode = f"System_Config.{system_config}", f"Memory_Mode.{memory_mode}"
        keys, parser = self.section(system), _parser()
        for port in ("axi0_port", "axi1_port"):  # Vela's core lacks a memory that has no key.
            keys.setdefault(f"{keys.setdefault(port, 'Sram')}_clock_scale", "1.0")
        parser.read_dict({system: keys, mode: self.section(mode)})
        parser.write(text := io.StringIO(), space_around_delimiters=False)
        return text.getvalue().encode()


def own_file(name: AnyPath) -> Path:
    """One of the configuration files that Vela ships."""
    return Path(VELA.executable("vela")).with_name("config_files") / name


def check_system(keys: Mapping[str, object]) -> None:
    _check_keys({key: str(value) for key, value in keys.items()}, "System_Config", "system_config")
    needed = ("core_clock", "axi0_port", "axi1_port")
    if "inherit" not in keys and (missing := [key for key in needed if key not in keys]):
        raise TosagenError(f"system_config lacks {missing[0]!r}")


def _parser() -> configparser.ConfigParser:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    return parser


def _check_keys(given: Mapping[str, str], kind: str, place: str) -> None:
    keys = _KEYS[kind]
    check_names(given, place, ["inherit", *keys])
    for key, value in given.items():
        if key != "inherit" and not re.fullmatch(keys[key][0], value):
            raise TosagenError(f"{key} in {place} must be {keys[key][1]}, not {value!r}")
