"""The hosts and the app of scripts/soak, and the faults that it deals them."""

import signal
import time
from collections import Counter

from crane.migrator.faults import POINTS
from tests.drivers import INTEL, POCL
from tests.harness.faults import (
    PROMISED_SECONDS,
    caught_at,
    check,
    expect_only_at,
    kill_alone,
    release,
    start_steady,
    status,
    switch_off,
    tenants,
    wait_for_state,
    within,
)
from tests.harness.namespaces import Cache
from tests.harness.pools import wait_until_at
from tests.harness.process import kill, wait_until
from tests.harness.protection import kill_worker, wait_until_recovered
from tests.harness.tunnel import Tunnel

LONGEST_CUT = 1
LONGEST_OUTAGE = 20
"""Well beyond the time for which a channel that holds no state waits for a closed port."""
MAX_PAUSE_MS = 2000


class Rig:
    """The daemons of `near` and `far` are watched for leaks, so only the tunnel's is killed."""

    def __init__(self, lab, network):
        self.lab, self.near_cache = lab, Cache(lab)
        self.near = lab.serve(POCL, env=self.near_cache.env)
        self.far = network.serve(INTEL)
        self.tunnel = Tunnel(lab)
        self.app = start_steady(lab, on=self.near, mib=2)

    def finish(self):
        self.app.finish()
        self.tunnel.close()
        self.near_cache.unmount()
        self.lab.expect_nothing_left()


class Attempt:
    """One try at a move. Each method of FAULTS makes it, and says whether the app has moved."""

    def __init__(self, rig, random):
        self.rig, self.lab, self.app, self.random = rig, rig.lab, rig.app, random
        self.source = rig.app.host
        self.destination = rig.near if self.source is rig.far else rig.far
        self.point = random.choice(POINTS)

    def _catch(self, *options):
        arguments = ["migrate", self.app.name, "--to", self.destination, *options]
        return caught_at(self.lab, self.point, *arguments)

    def _start_from(self, host):
        """One of PoCL's hosts."""
        if self.source is not host:
            self.app.migrate(host).succeeded()
        self.app.host, self.source, self.destination = host, host, self.rig.far
        expect_only_at(self.app, host)

    def _involve_the_tunnel(self):
        if self.source is self.rig.tunnel or self.random.random() < 0.5:
            self._start_from(self.rig.tunnel)
        else:
            self.destination = self.rig.tunnel

    def undisturbed(self):
        self.app.migrate(self.destination).succeeded()
        return True

    def migrator_killed(self):
        migrator = self._catch()
        with within(PROMISED_SECONDS):
            kill_alone(migrator)
            check(self.app)
        migrator.wait()
        return self.point == "committed"

    def migrator_stopped(self):
        migrator = self._catch()
        with within(PROMISED_SECONDS):
            wait_for_state(self.app, "running")
            check(self.app)
        return release(migrator).status == 0

    def worker_killed(self):
        """The one that does not hold the app's state."""
        migrator = self._catch()
        kill(tenants(self.lab, self.source if self.point == "committed" else self.destination))
        return release(migrator).status == 0

    def link_cut(self):
        migrator = self._catch()
        self.rig.far.cut()
        migrator.signal(signal.SIGCONT)
        time.sleep(self.random.uniform(0, LONGEST_CUT))
        self.rig.far.mend()
        return migrator.wait().status == 0

    def tunnel_closed(self):
        self._involve_the_tunnel()
        migrator = self._catch()
        self.rig.tunnel.close()
        migrator.signal(signal.SIGCONT)
        time.sleep(self.random.uniform(0, LONGEST_OUTAGE))
        self.rig.tunnel.open()
        return migrator.wait().status == 0

    def daemon_restarted(self):
        self._involve_the_tunnel()
        tunnel, migrator = self.rig.tunnel, self._catch()
        tunnel.restart_daemon()
        moved = release(migrator).status == 0
        expected = [self.app.name] if tunnel is (self.destination if moved else self.source) else []
        wait_until(
            lambda: [row["name"] for row in self.lab.ps(tunnel)] == expected,
            f"the new daemon to list {expected}",
        )
        return moved

    def container_killed(self):
        """Another app and its supervisor die at the destination, and must not block a drain."""
        lab, host = self.lab, self.destination
        other = start_steady(lab, "--transport", "zmq", on=host, name="other")
        workers = tenants(lab, host)
        other.kill()
        wait_until(
            lambda: [row["state"] for row in lab.ps(host)] == ["disconnected"],
            "the host to miss the app",
        )
        wait_until(lambda: lab.crane("drain", host, "--deadline", "1s").status == 0, "a drain")
        lab.crane("drain", host, "--undo").succeeded()
        self.undisturbed()
        kill(workers)
        # Nobody was left to remove its sockets. The next app of that name does.
        lab.start(["true"], name=other.name).finish()
        return True

    def source_disk_full(self):
        self._start_from(self.rig.near)
        self.rig.near_cache.fill(spare=self.random.choice([0, 100 << 10]))
        self.undisturbed()
        self.rig.near_cache.make_room()
        return True

    def destination_silent(self):
        self.point = self.random.choice(["paused", "copied"])
        migrator = self._catch("--max-pause", f"{MAX_PAUSE_MS}ms", "--json")
        [worker] = tenants(self.lab, self.destination)
        worker.suspend()
        with within(PROMISED_SECONDS):
            migrator.signal(signal.SIGCONT)
            check(self.app)
        worker.resume()
        result = migrator.wait()
        assert result.status != 0 or result.json["pause_ms"] <= MAX_PAUSE_MS
        return result.status == 0

    def drain_behind_slow_move(self):
        slow = self.app.start_migration(self.destination, "--bandwidth", "20KB/s")
        wait_for_state(self.app, "moving")
        self.lab.crane(
            "drain", self.source, "--to", self.destination, "--deadline", "20s"
        ).succeeded()
        slow.wait().failed(1, "is being drained")
        wait_until_at(self.app, self.destination)
        self.lab.crane("drain", self.source, "--undo").succeeded()
        return True


FAULTS = [
    Attempt.migrator_killed,
    Attempt.migrator_stopped,
    Attempt.worker_killed,
    Attempt.link_cut,
    Attempt.tunnel_closed,
    Attempt.daemon_restarted,
    Attempt.container_killed,
    Attempt.source_disk_full,
    Attempt.destination_silent,
    Attempt.drain_behind_slow_move,
]


class Deaths:
    """A protected app, whose worker is killed at random moments, and sometimes its whole host."""

    def __init__(self, lab, random):
        self.lab, self.random = lab, random
        self.hosts = {host.address: host for host in (lab.serve(POCL), lab.serve(INTEL))}
        self.drivers = dict(zip(self.hosts, (POCL, INTEL), strict=True))
        options = ["--protect-every", "0.05s", "--pool", ",".join(self.hosts)]
        self.app = start_steady(lab, *options, name="protected", mib=2)
        self.counts = Counter()

    def deal_one(self):
        app, random = self.app, self.random
        is_busy = random.random() < 0.5
        if is_busy:
            app.go_on()
        time.sleep(random.expovariate(1 / 0.05))
        here = status(app).location
        if random.random() < 0.1:
            self.counts["hosts killed"] += 1
            switch_off(self.lab, self.hosts[here.host])
            wait_until_recovered(app, here.worker)
            self.hosts[here.host] = self.lab.serve(self.drivers[here.host], "--listen", here.host)
        else:
            self.counts["workers killed"] += 1
            wait_until_recovered(app, kill_worker(app))
        if is_busy:
            app.expect_line("sound")
        check(app)
