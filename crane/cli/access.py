"""`crane key` and `crane trust`."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress

from crane.base.errors import CraneError, UsageError, printable
from crane.cli import values
from crane.cli.tables import print_json
from crane.wire import keys
from crane.wire.address import LOCAL, Host


def add_key_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "The key is made on first use. It also stands for any `crane serve` of yours."
    parser.epilog += "\nexample: ssh gpu2 crane trust $(crane key)"
    values.add_json(parser)


def key(options: Namespace) -> None:
    text = keys.format_key(keys.own_key().public)
    if options.json:
        print_json({"key": text})
    else:
        print(text)


def add_trust_arguments(parser: ArgumentParser) -> None:
    parser.epilog = (
        "With no KEY, lists what is trusted. To use gpu2 from here:\n"
        "example: crane trust $(ssh gpu2 crane key) --host gpu2\n"
        "example: ssh gpu2 crane trust $(crane key)"
    )
    parser.add_argument("key", nargs="?", metavar="KEY", help="what `crane key` prints")
    purpose = parser.add_mutually_exclusive_group()
    purpose.add_argument("--host", help="know this host by the key, instead of letting the key in")
    purpose.add_argument("--name", default="", help="a label for a key that is let in")
    purpose.add_argument(
        "--revoke", action="store_true", help="forget KEY, which may also be a label or a host"
    )
    values.add_json(parser)


def _list(as_json: bool) -> None:
    rows = [
        {"kind": kind, "key": keys.format_key(entry.key), "label": entry.label}
        for kind, known in (("client", keys.clients()), ("host", keys.hosts()))
        for entry in known.entries()
    ]
    if as_json:
        print_json(rows)
        return
    for row in rows:
        print(f"{row['kind']:8}{row['key']}  {printable(row['label'])}".rstrip())


def _revoke(wanted: str) -> None:
    spellings = {wanted.strip()}
    with suppress(UsageError):
        spellings.add(str(Host.parse(wanted)))
    found = False
    for known in (keys.clients(), keys.hosts()):
        if entries := [e for e in known.entries() if spellings & {keys.format_key(e.key), e.label}]:
            known.change(remove=entries)
            found = True
    if not found:
        raise CraneError(f"{wanted!r} is not among the trusted keys. `crane trust` lists them.")


def trust(options: Namespace) -> None:
    if not options.key:
        if options.host or options.name or options.revoke:
            raise UsageError("the key is missing. `crane key` prints it, on the other machine.")
        _list(options.json)
    elif options.revoke:
        _revoke(options.key)
    elif options.host:
        host, known = Host.parse(options.host), keys.hosts()
        if host == LOCAL:
            raise UsageError("local needs no key. Give the address at which `crane serve` listens.")
        earlier = [entry for entry in known.entries() if Host.parse(entry.label) == host]
        known.change(earlier, keys.Entry(keys.parse_key(options.key), str(host)))
    else:
        entry, known = (
            keys.Entry(keys.parse_key(options.key), printable(options.name)),
            keys.clients(),
        )
        known.change([earlier for earlier in known.entries() if earlier.key == entry.key], entry)
