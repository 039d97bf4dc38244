"""Apps that share a device, and what their host says of them."""

from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from crane.apps.daemon import daemon_at
from crane.wire.address import Host
from tests.harness.process import wait_until


def start_sharer(lab, name, *options, mib=1, ready=True, **where):
    app = lab.start(lab.program("sharer", mib), *options, name=name, **where)
    if ready:
        app.expect_line("ready")
    return app


def ask(app, order="c"):
    """Ends a busy spell. Gives the answer, which is its count of launches."""
    app.write(f"{order}\n")
    answer = app.read_line()
    assert answer, app.stderr
    return int(answer) if answer.isdecimal() else answer


def rows(host):
    """As `crane ps HOST` would get them, but soon enough to be polled. It needs CRANE_HOME."""
    return {row["name"]: row for row in daemon_at(Host.parse(host.address)).apps()}


def wait_for_states(host, **wanted):
    def have_them():
        now = rows(host)
        return all(now.get(name, {}).get("state") == state for name, state in wanted.items())

    wait_until(have_them, f"the states {wanted}")


def scrape(url):
    with urlopen(url) as page:
        families = text_string_to_metric_families(page.read().decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
