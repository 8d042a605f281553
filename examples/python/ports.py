"""A wasdra driver in Python: it gives each pod on the node's network a port of its own."""

import json
from typing import Any, NoReturn

from componentize_py_types import Err
from wit_world import exports
from wit_world.imports import device_types as dt
from wit_world.imports.types import Description, Error, Grants

DEFAULTS = {"first": 9000, "count": 4}


def fail(message: str, field: str | None = None) -> NoReturn:
    """Ends the call with an error. Any other exception is a trap."""
    raise Err(Error(message=message, retry=False, field=field))


def read_object(text: str, what: str) -> dict[str, Any]:
    value = json.loads(text or "{}")
    if not isinstance(value, dict):
        fail(f"{what} must be an object")
    return value


def ports(settings: str) -> range:
    given = DEFAULTS | read_object(settings, "the settings")
    for key, value in given.items():
        if key not in DEFAULTS:
            fail(f"unknown field `{key}`, expected `first` or `count`", key)
        if type(value) is not int or not 1 <= value <= 65535:
            fail("must be a whole number from 1 to 65535", key)
    if given["first"] + given["count"] > 65536:
        fail("goes beyond port 65535", "count")
    return range(given["first"], given["first"] + given["count"])


def device(port: int) -> dt.Device:
    return dt.Device(
        name=f"port-{port}",
        published=json.dumps({"attributes": {"port": {"int": port}}}),
        health=dt.Health.HEALTHY,
        health_message="",
        group="port",
        replicas=1,
        numa_nodes=[],
        hardware=[],
        fingerprint="",
        private=str(port),
    )


def variable(held: dt.AllocatedDevice) -> str:
    """The name of the environment variable, which the class or the claim may choose."""
    name = "PORT"
    for config in held.config:
        name = read_object(config.parameters, "the parameters").get("variable", name)
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            fail("the parameter `variable` must be a name such as HTTP_PORT")
    return name


def edits(env: list[tuple[str, str]]) -> dt.Edits:
    return dt.Edits(env=env, device_nodes=[], mounts=[], hooks=[], groups=[])


class Identity(exports.Identity):
    def describe(self, settings: str) -> Description:
        ports(settings)
        return Description(
            name="ports",
            version="0.1.0",
            driver_name="ports.example.com",
            grants=Grants(
                read=[], write=[], devices=[], mounts=[], hooks=[], groups=[], labels=[]
            ),
            needs_unprepare=False,
            one_at_a_time=False,
            extra="",
        )


class Devices(exports.Devices):
    def discover(self, context: dt.Context) -> dt.Inventory:
        devices = [device(port) for port in ports(context.settings)]
        pool = dt.Pool(name="", devices=devices, published="")
        return dt.Inventory(
            pools=[pool], labels=[], notes=[], watch=[], rescan_ms=None, extra=""
        )

    def select(self, context: dt.Context, selection: dt.Selection) -> list[int]:
        in_order = [*selection.required, *range(len(selection.available))]
        return list(dict.fromkeys(in_order))[: selection.count]

    def prepare(
        self, context: dt.Context, claim: dt.Claim, repeat: dt.Repeat | None
    ) -> dt.Prepared:
        # Ports that share a variable are listed in it, with commas between them.
        env: dict[str, list[str]] = {}
        for held in claim.devices:
            env.setdefault(variable(held), []).append(held.device.private)
            # Standard output goes to wasdra's log.
            print(f"{held.device.name} goes to {claim.name}", flush=True)
        joined = [(name, ",".join(values)) for name, values in env.items()]
        return dt.Prepared(devices=[], edits=edits(joined), state=None)

    def unprepare(
        self, context: dt.Context, claim: dt.Claim, state: str | None
    ) -> None:
        """There is nothing to undo."""
