"""`crane vm-migrate` on a real guest, driven through QMP."""

import os
import re
import signal

import pytest

from tests.drivers import INTEL
from tests.harness import vm_libvirt
from tests.harness.namespaces import Network
from tests.harness.vm import NEW_GPU, OLD_GPU, PATIENCE, QemuVm, patiently

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

GPUS = ["--unplug", OLD_GPU, "--plug", NEW_GPU]
SLOWLY = ["--bandwidth", "1MB/s"]
"""At this rate the VM never arrives, until the test lifts it."""


@pytest.fixture
def network(lab):
    with Network(lab) as network:
        yield network


@pytest.fixture
def boot(lab, shared, network, request):
    def boot(**settings):
        vm = QemuVm(lab, shared, **settings)
        request.addfinalizer(vm.close)
        return vm

    return boot


def reach(migration, condition, what):
    patiently(lambda: not migration.running or condition(), what)
    assert migration.running, migration.stderr


def names(step):
    return {(app["name"], app["user"]) for app in step["apps"]}


def expect_sound_on(host, *apps):
    for app in apps:
        assert app.listing()["host"] == str(host)
        app.check()


def test_the_app_computes_in_each_step_and_outlives_the_source(boot, network):
    vm, proxy = boot(), network.serve()
    old_model = vm.sh("crane devices --json | grep '\"name\"' | cut -d'\"' -f4").strip()
    app = vm.start("app", "--device", old_model, mib=8).wait_until_ready()
    assert vm.drivers_loaded()
    migration = vm.start_migration("--proxy", proxy, *GPUS, *SLOWLY, "--json")

    reach(migration, lambda: vm.phase() == "copy", "the app to be leaving the guest")
    app.check()
    assert vm.phase() and "gpu" in vm.source.devices()

    reach(migration, vm.source.is_sending, "the VM to be on its way")
    app.check()
    assert app.listing()["host"] == str(proxy)
    assert vm.drivers_loaded() == []
    assert "gpu" not in vm.source.devices()
    assert vm.source.is_sending()
    vm.source.lift_bandwidth()

    reach(migration, lambda: "gpu" in vm.destination.devices(), "the new GPU")
    vm.source.process.kill()
    reach(migration, lambda: vm.phase() == "copy", "the app to be coming back")
    app.check()
    assert vm.phase()

    report = migration.wait(PATIENCE).json
    print(report)
    proxy.kill()
    assert [step["step"] for step in report["steps"]] == [1, 2, 3]
    assert all(step["pause_ms"] > 0 and step["bytes_sent"] > 0 for step in report["steps"])
    listing = app.listing()
    assert listing["host"] == "local" and listing["device"] != old_model
    app.check()
    app.finish()


def test_a_cancelled_move_and_a_failed_one_go_on_from_where_they_were(boot, network):
    vm, proxy = boot(), network.serve()
    app = vm.start().wait_until_ready()
    migration = vm.start_migration("--proxy", proxy, *GPUS, *SLOWLY)
    reach(migration, vm.source.is_sending, "the VM to be on its way")
    late = vm.start("late").wait_until_ready()
    migration.signal(signal.SIGINT)
    migration.wait(PATIENCE).failed(
        130, "cancelled", "at the source, without its GPU", rf"late \(root\) runs on {proxy}"
    )
    assert vm.source.state() == "running" and not vm.source.is_sending()
    assert vm.drivers_loaded() == []
    expect_sound_on(proxy, app, late)

    vm.new_destination("-S")
    misplaced = ["--unplug", OLD_GPU, "--plug", "virtio-balloon-pci,id=gpu,addr=0x1"]
    vm.migrate("--proxy", proxy, *misplaced).failed(
        1, "refused device_add", "at the destination, without its GPU"
    )
    vm.source.process.kill()
    expect_sound_on(proxy, app, late)

    vm.sh("touch /run/driver-is-down")
    migration = vm.start_migration("--proxy", proxy, *GPUS, "--json")
    reach(migration, vm.drivers_loaded, "a look for the GPU that is in vain")
    vm.sh("rm /run/driver-is-down")
    (step,) = migration.wait(PATIENCE).json["steps"]
    assert step["step"] == 3 and names(step) == {("app", "root"), ("late", "root")}
    proxy.kill()
    expect_sound_on("local", app, late, vm.start("last").wait_until_ready())
    app.finish()


def test_a_direct_app_is_named_first_and_a_lost_destination_can_be_undone(boot, network):
    vm, proxy = boot(), network.serve()
    app = vm.start(mib=8).wait_until_ready()
    direct = vm.start("stubborn", "--direct").wait_until_ready()
    workers = vm.drivers_loaded()
    vm.migrate("--proxy", proxy, *GPUS).failed(3, r"stubborn \(root\)", "--direct")
    assert vm.drivers_loaded() == workers and "gpu" in vm.source.devices()
    direct.finish()

    migration = vm.start_migration("--proxy", proxy, *GPUS, *SLOWLY)
    reach(migration, vm.source.is_sending, "the VM to be on its way")
    vm.destination.process.kill()
    migration.wait(PATIENCE).failed(1, "did not complete", "at the source", "--undo")
    expect_sound_on(proxy, app)

    screen = vm.migrate("--proxy", proxy, *GPUS, *SLOWLY, "--undo", terminal=True).succeeded()
    assert re.search(r"step 3 of 3: moving app \(root\).* MiB left", screen.stdout)
    proxy.kill()
    assert "gpu" in vm.source.devices()
    expect_sound_on("local", app)
    app.finish()


def test_a_first_step_that_is_cancelled_or_stuck_costs_no_app(boot, network):
    vm, proxy = boot(), network.serve()
    app = vm.start(mib=8).wait_until_ready()
    migration = vm.start_migration("--proxy", proxy, *GPUS, "--bandwidth", "10kB/s")
    reach(migration, lambda: vm.phase() == "copy", "the app to be leaving the guest")
    migration.signal(signal.SIGINT)
    migration.wait(PATIENCE).failed(130, "at the source, with its GPU", "runs in the guest")
    assert not vm.phase()
    expect_sound_on("local", app, vm.start("late").wait_until_ready())

    # This is the ACPI event by which the guest hears of PCI hot-plug.
    vm.sh("echo mask >/sys/firmware/acpi/interrupts/gpe01")
    vm.migrate("--proxy", proxy, *GPUS).failed(1, "has not let go of gpu", f"runs on {proxy}")
    migration = vm.start_migration("--proxy", proxy, *GPUS)
    expect_sound_on(proxy, app)
    vm.sh("echo unmask >/sys/firmware/acpi/interrupts/gpe01")
    migration.wait(PATIENCE).succeeded()
    vm.source.process.kill()
    proxy.kill()
    expect_sound_on("local", app)
    app.finish()


def test_every_users_apps_move_though_their_connections_break(boot, network):
    vm, proxy, third = boot(nat=True), network.serve(), network.serve()
    app = vm.start("app", user="ada").wait_until_ready()
    asleep = vm.start("asleep").wait_until_ready()
    away = vm.start("away", "--on", third).wait_until_ready()
    vm.sh("crane suspend asleep")

    migration = vm.start_migration("--proxy", proxy, *GPUS, *SLOWLY, "--json")
    reach(migration, vm.source.is_sending, "the VM to be on its way")
    before = vm.connections()
    vm.source.lift_bandwidth()
    reach(migration, lambda: vm.destination.state() == "running", "the VM to arrive")
    vm.source.process.kill()
    app.check()
    report = migration.wait(PATIENCE).json
    print(report)
    proxy.kill()

    assert names(report["steps"][0]) == names(report["steps"][2]) == {("app", "ada")}
    assert {each["name"]: each["where"] for each in report["left_alone"]} == {
        "asleep": "suspended",
        "away": "elsewhere",
    }
    expect_sound_on("local", app)
    expect_sound_on(third, away)
    # Each of two apps has a connection, and perhaps a lane beside it.
    assert len(before) >= 2 and not before & vm.connections()
    assert asleep.listing()["state"] == "suspended"
    vm.sh("crane resume asleep")
    for each in (app, asleep, away):
        each.finish()


def test_the_only_gpu_passes_from_the_guest_to_the_proxy(boot, network, tmp_path):
    vm = boot()
    app = vm.start().wait_until_ready()
    # The command waits for its exit status, so that the test can look around meanwhile.
    os.mkfifo(verdict := tmp_path / "verdict")
    asked, handed_back = tmp_path / "asked", tmp_path / "handed back; $(false)"
    options = ["--proxy", "10.0.0.2", *GPUS, "--one-gpu", "--handback", f"touch '{handed_back}'"]
    options += ["--handover", f"sh -c 'touch {asked}; exit $(cat {verdict})'"]

    migration = vm.start_migration(*options)
    reach(migration, asked.exists, "the handover")
    verdict.write_text("7")
    migration.wait(PATIENCE).failed(1, "status 7", "at the source, with its GPU", "in the guest")
    assert handed_back.exists()
    expect_sound_on("local", app)

    asked.unlink()
    migration = vm.start_migration(*options, "--json")
    reach(migration, asked.exists, "the handover")
    late = vm.start("late")
    reach(migration, lambda: len(vm.sh("pidof steady").split()) == 2, "the second app")
    assert app.listing()["state"] == "suspended"
    assert vm.drivers_loaded() == [] and "gpu" not in vm.source.devices()
    verdict.write_text("0")
    proxy = network.serve()
    report = migration.wait(PATIENCE).json
    print(report)
    vm.source.process.kill()
    proxy.kill()
    assert names(report["steps"][2]) == {("app", "root"), ("late", "root")}
    expect_sound_on("local", app, late.wait_until_ready())
    app.finish()


def test_a_guest_without_a_gpu_changes_proxy_over_ssh(boot, network):
    vm, old, new = boot(gpu=None), network.serve(), network.serve(INTEL)
    app = vm.start("app", "--on", old).wait_until_ready()
    options = ["--proxy", old, "--guest-shell", vm.ssh(), "--guest-crane", "/opt/bin/crane"]
    vm.migrate(*options, "--to-proxy", "10.0.0.1:1", agent=False).failed(1, "cannot reach")
    assert vm.source.state() == "running"

    # QEMU carries on without the command, and a second try takes that migration over.
    options += ["--to-proxy", new]
    migration = vm.start_migration(*options, *SLOWLY, agent=False)
    reach(migration, vm.source.is_sending, "the VM to be on its way")
    migration.kill()
    assert vm.source.is_sending()
    result = vm.migrate(*options, "--bandwidth", "1GB/s", agent=False).succeeded()
    print(result.stdout)
    assert f"3. Moved 1 app to {new}, with a pause of" in result.stdout
    vm.source.process.kill()
    old.kill()
    expect_sound_on(new, app, vm.start("late").wait_until_ready())
    assert vm.drivers_loaded() == []
    app.finish()


def test_a_libvirt_domain_is_cancelled_and_then_moves(lab, shared, network, tmp_path, request):
    (old := tmp_path / "old gpu.xml").write_text(vm_libvirt.gpu(slot=16))
    (new := tmp_path / "new gpu.xml").write_text(vm_libvirt.gpu(slot=17))
    vm, proxy = vm_libvirt.Domain(lab, shared, old.read_text()), network.serve()
    request.addfinalizer(vm.close)
    vm.boot()
    app = vm.start().wait_until_ready()
    options = ["--proxy", proxy, "--unplug", old, "--plug", new]

    migration = vm.start_migration(*options, *SLOWLY)
    reach(migration, vm.is_sending, "the VM to be on its way")
    app.check()
    assert vm.drivers_loaded() == []
    migration.signal(signal.SIGINT)
    migration.wait(PATIENCE).failed(130, "at the source, without its GPU", f"runs on {proxy}")
    assert vm.source.runs_guest() and not vm.is_sending()

    report = vm.start_migration(*options, "--max-pause", "1s", "--json").wait(PATIENCE).json
    print(report)
    vm.source.kill()
    proxy.kill()
    assert all(step["pause_ms"] > 0 and step["bytes_sent"] > 0 for step in report["steps"][1:])
    assert "slot='0x11'" in vm.destination.virsh("dumpxml", vm_libvirt.NAME)
    expect_sound_on("local", app)
    app.finish()
