"""An app that proves itself whole whenever it is asked, and ways to break things around it."""

import contextlib
import signal
import time

from crane.apps.control import Control
from crane.wire.transport import unix
from tests.harness.lab import CRANE, LOCAL, ROUTES
from tests.harness.process import command_line, wait_until

PROMISED_SECONDS = 5
"""An app runs again this soon after its migrator dies, and a dead app's memory is free."""


def start_steady(lab, *options, mib=1, idle=False, hot=False, **where):
    app = lab.start(lab.program("steady", mib, *["idle"] * idle, *["hot"] * hot), *options, **where)
    app.expect_line("ready")
    return app


def start_on_route(lab, route, **arguments):
    """ZeroMQ and TLS lead to a host, and the other routes stay on the app's own machine."""
    return start_steady(
        lab, *ROUTES[route], on=lab.serve() if route in ("zmq", "tls") else LOCAL, **arguments
    )


def check(app):
    """Has the app compute, and compare every byte with what it should be."""
    app.go_on()
    app.expect_line("sound")


def status(app):
    """As `crane ps` would get it, but soon enough to be polled."""
    with Control(str(app.lab.home / "run/apps" / app.name)) as control:
        return control.status()


def wait_for_state(app, state):
    wait_until(lambda: status(app).state == state, f"{app.name} to be {state}")


@contextlib.contextmanager
def within(seconds):
    started = time.monotonic()
    yield
    assert time.monotonic() - started < seconds


def caught_at(lab, point, *arguments):
    """A `crane` command that has stopped itself at a fault point."""
    migrator = lab.spawn([*CRANE, *arguments], env={"CRANE_STOP_AT": point})
    assert migrator.stops(), f"it never reached {point}: {migrator.stderr}"
    return migrator


def release(migrator):
    migrator.signal(signal.SIGCONT)
    return migrator.wait()


def kill_alone(process):
    """Spares its children, and leaves their stdin open."""
    process.signal(signal.SIGKILL)
    wait_until(lambda: not process.running, f"{process} to die")


def holders(lab):
    """The socket of each executor that has been handed out on any machine, and its maker's pid."""
    found = {}
    for path in lab.home.parent.glob("*/run/workers/*"):
        with contextlib.suppress(OSError), unix.connect(str(path), 1) as connection:
            found[path] = unix.peer_pid(connection)
    return found


def tenants(lab, parent):
    """The workers of a host or a supervisor, without the spare one."""
    names = {path.name for path in holders(lab)}
    return [worker for worker in parent.workers() if names & set(command_line(worker).split())]


def expect_only_at(app, host):
    """The app runs there and is whole, and no other executor is left anywhere."""
    wait_for_state(app, "running")
    now = status(app)
    assert now.location.host == str(host)
    wait_until(
        lambda: [path.name for path in holders(app.lab)] == [now.location.worker],
        f"{host} alone to hold {app.name}",
    )
    check(app)


def switch_off(lab, host):
    """Its run-time files go too, as they would in a reboot."""
    sockets = [path for path, maker in holders(lab).items() if maker == host.pid]
    sockets += lab.home.parent.glob(f"*/run/hosts/{host.address.rpartition(':')[2]}-*")
    host.kill()
    for path in sockets:
        path.unlink(missing_ok=True)
