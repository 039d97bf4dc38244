"""Moves of tests/programs/ends.c, which writes exactly when it is told to."""

import crane


def start_ends(lab, gib, buffers=1, **where):
    app = lab.start(lab.program("ends", gib, buffers), **where)
    app.expect_line("ready")
    return app


def order(app, change):
    app.write(change)
    app.expect_line("written")


def move_with_a_last_write(app, destination, at_pause, at_commit):
    """The app rewrites both its ends between the last round and the pause. Gives the report."""
    hooks = {"pause": lambda: (order(app, "+"), at_pause()), "commit": at_commit}

    def listen(now):
        if hook := hooks.pop(now.phase, None):
            hook()

    report = crane.migrate(app.name, destination.address, progress=listen)
    assert not hooks
    return report
