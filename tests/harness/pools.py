"""Settings files, and waiting for what a supervisor does by itself."""

import json

from tests.harness.faults import status
from tests.harness.process import wait_until


def write_pool(lab, members, name="spot", **options):
    """Each member is a table, or the price of a host."""

    def value(thing):
        return json.dumps(thing, default=str)

    if isinstance(members, dict):
        members = [{"host": host, "price": price} for host, price in members.items()]
    tables = (", ".join(f"{k} = {value(v)}" for k, v in each.items()) for each in members)
    lines = [f"[pools.{name}]"]
    lines += [f"{key} = {value(each)}" for key, each in ({"poll": "0.2s"} | options).items()]
    lines += ["members = [", *(f"  {{ {table} }}," for table in tables), "]"]
    write_settings(lab, "\n".join(lines).encode())


def write_settings(lab, data):
    (lab.home / "config").mkdir(exist_ok=True)
    (lab.home / "config/settings.toml").write_bytes(data)


def where(app):
    """Its host, or its state while it is on none."""
    now = status(app)
    return now.location.host if now.state == "running" else now.state


def wait_until_at(app, host):
    wait_until(lambda: where(app) == str(host), f"{app.name} to be at {host}: {app.stderr}")
