"""Every message that Crane's parts exchange: its opcode, its direction and its fields.

On the wire a message is the msgpack array [opcode, tag, field, ...]. A request with a non-zero tag
gets any number of `answer`s and then one `reply` with that tag; with a zero tag it is streamed.

Records and recipes are stored in snapshots and program binaries, so an opcode is never reused and
a field is only ever added at the end. A missing field reads as zero or empty.
"""

VERSION = 1
"""Raised whenever two ends must agree on a change."""

NUMBER = "number"  # unsigned, 64 bits
STATUS = "status"  # signed: an OpenCL error code or execution status
BYTES = "bytes"
WORDS = "words"  # bytes that hold any number of little-endian 64-bit words
TRIPLE = "triple"  # bytes that hold exactly three
POINTER = "pointer"  # an address in the app: it reaches a direct executor, and never the wire

EXECUTOR = "executor"
SHIM = "shim"  # from an executor
CONTROL = "control"  # to the shim's control socket
OTHER = "other"  # not dispatched: stored, or read by whoever asked for it


class Message:
    def __init__(self, opcode: int, name: str, to: str, /, **fields: str) -> None:
        self.opcode = opcode
        self.name = name
        self.to = to
        self.fields = fields
        self.shared: dict[str, str] = {}

    @property
    def wire_fields(self) -> dict[str, str]:
        return {name: kind for name, kind in (self.shared | self.fields).items() if kind != POINTER}


class Command(Message):
    """A message that enqueues work. Its event is zero when nobody wants to hear of its end."""

    def __init__(self, opcode: int, name: str, /, **fields: str) -> None:
        super().__init__(opcode, name, EXECUTOR, **fields)
        self.shared = {"queue": NUMBER, "event": NUMBER, "waits": WORDS}


# A box of a buffer or an image. Pitches are (row, slice, 0), and are zero for a linear range.
_TRANSFER = {
    "memory": NUMBER,
    "origin": TRIPLE,
    "region": TRIPLE,
    "pitch": TRIPLE,
    "eager": NUMBER,
    "host": POINTER,
    "host_pitch": TRIPLE,
}

# fmt: off
MESSAGES = [
    # These two never change, so that ends of different versions can say so.
    Message(1, "hello", EXECUTOR, version=NUMBER, worker=BYTES),
    Message(2, "reply", SHIM, status=STATUS, value=NUMBER, text=BYTES),
    Message(3, "answer", SHIM, key=NUMBER, value=BYTES),

    # A worker's life.
    Message(4, "list_devices", EXECUTOR),
    Message(5, "select_devices", EXECUTOR, selector=BYTES),
    Message(6, "describe_devices", EXECUTOR),
    # Replies with the limit on memory, and the device's name.
    Message(7, "adopt", EXECUTOR, paused_ns=NUMBER),
    Message(8, "ask", EXECUTOR, request=BYTES),
    Message(9, "ping", SHIM, notice=BYTES),
    Message(10, "pong", EXECUTOR, leaving=NUMBER),
    # Replies with the app's recent share of time with work, of 1000, and the devices that it uses.
    Message(11, "get_busy", EXECUTOR),

    # Objects. The message that made a live object is its record.
    # `origin` is the identity of the app's own driver. `accepted` says that a vendor's flags or
    # options are known to be valid, so that another vendor's driver may go without them.
    # A buffer with an `address` is the app's SVM or USM at that address.
    Message(20, "create_context", EXECUTOR, id=NUMBER, devices=WORDS),
    Message(21, "create_queue", EXECUTOR, id=NUMBER, context=NUMBER, device=NUMBER,
            properties=NUMBER),
    Message(22, "create_buffer", EXECUTOR, id=NUMBER, context=NUMBER, flags=NUMBER, size=NUMBER,
            host=POINTER, initial=BYTES, accepted=NUMBER, origin=BYTES, address=NUMBER,
            alignment=NUMBER, reservation=NUMBER),
    # Replies with where the driver has put such memory, or with zero if the app may choose.
    Message(29, "reserve_address", EXECUTOR, id=NUMBER, context=NUMBER, size=NUMBER,
            alignment=NUMBER),
    Message(23, "create_sub_buffer", EXECUTOR, id=NUMBER, parent=NUMBER, offset=NUMBER,
            size=NUMBER),
    Message(24, "create_image", EXECUTOR, id=NUMBER, context=NUMBER, flags=NUMBER, order=NUMBER,
            data_type=NUMBER, type=NUMBER, extent=TRIPLE, pixel_size=NUMBER, parent=NUMBER,
            row_pitch=NUMBER),
    Message(25, "create_sampler", EXECUTOR, id=NUMBER, context=NUMBER, normalized=NUMBER,
            addressing=NUMBER, filter=NUMBER),
    Message(26, "build", EXECUTOR, id=NUMBER, context=NUMBER, device=NUMBER, inputs=WORDS,
            recipe=BYTES, driver=BYTES, native=BYTES, compiler=BYTES, accepted=NUMBER,
            origin=BYTES, saves_variables=NUMBER),
    Message(27, "create_function", EXECUTOR, id=NUMBER, build=NUMBER, name=BYTES, arguments=NUMBER),
    Message(28, "release", EXECUTOR, ids=WORDS),

    # Questions that only the driver can answer.
    Message(30, "image_formats", EXECUTOR, context=NUMBER, flags=NUMBER, type=NUMBER),
    Message(31, "get_binary", EXECUTOR, build=NUMBER),
    Message(32, "check_argument", EXECUTOR, function=NUMBER, index=NUMBER, argument=WORDS,
            values=BYTES),
    Message(33, "sub_group_info", EXECUTOR, function=NUMBER, param=NUMBER, size=NUMBER,
            input=BYTES),
    Message(34, "read_clock", EXECUTOR, device=NUMBER),
    Message(35, "image_info", EXECUTOR, memory=NUMBER, param=NUMBER),
    Message(36, "check_queue_property", EXECUTOR, context=NUMBER, name=NUMBER, value=NUMBER),
    Message(37, "check_empty_map", EXECUTOR, memory=NUMBER),
    # For a disposable process: the launch is enqueued, and stays there without ever starting.
    Message(39, "check_launch", EXECUTOR, function=NUMBER, dimensions=NUMBER, has_local=NUMBER,
            size=TRIPLE, local=TRIPLE),

    # Commands.
    Command(40, "launch", function=NUMBER, dimensions=NUMBER, has_local=NUMBER, offset=TRIPLE,
            size=TRIPLE, local=TRIPLE, arguments=WORDS, values=BYTES,
            values_have_addresses=NUMBER),
    # The reply may leave out the chunks that are `known`: see crane/wire/chunk_hash.h.
    Command(41, "read", **_TRANSFER, known=WORDS),
    Command(42, "write", **_TRANSFER, bytes=BYTES),
    Message(43, "write_more", EXECUTOR, bytes=BYTES),
    Command(44, "copy", source=NUMBER, target=NUMBER, source_origin=TRIPLE, target_origin=TRIPLE,
            region=TRIPLE, source_pitch=TRIPLE, target_pitch=TRIPLE),
    Command(45, "fill", memory=NUMBER, origin=TRIPLE, region=TRIPLE, pattern=BYTES),
    Command(46, "marker", barrier=NUMBER),
    Command(47, "place_memory", flags=NUMBER, memories=WORDS),

    # Waiting, and what comes back.
    Message(50, "flush", EXECUTOR, queue=NUMBER),
    Message(51, "finish", EXECUTOR, queue=NUMBER),
    Message(52, "wait", EXECUTOR, events=WORDS),
    Message(53, "watch", EXECUTOR, event=NUMBER),
    Message(54, "read_data", SHIM, event=NUMBER, offset=NUMBER, bytes=BYTES),
    Message(55, "completed", SHIM, event=NUMBER, status=STATUS, times=WORDS),
    Message(56, "failed", SHIM, status=STATUS),
    Message(57, "output", SHIM, text=BYTES),
    # An address that the device does not share with the app has passed between the two.
    Message(58, "stray_address", SHIM),

    # A migrator's view of memory: root allocations as plain bytes, images as packed pixels.
    Message(60, "versions", EXECUTOR),
    # Replies with the method that it has taken.
    Message(61, "prepare_scan", EXECUTOR, context=NUMBER, key=BYTES, method=NUMBER, binary=BYTES),
    # Ranges are pairs: a first chunk and a count. The first release knows only `chunks`.
    Message(62, "scan", EXECUTOR, memory=NUMBER, chunks=WORDS, ranges=WORDS),
    # Replies with how many chunks differ from the baseline, and up to `limit`, with which ones.
    # A new baseline is of `zeros`: the fingerprints of a whole chunk of them, and of the last.
    Message(110, "compare", EXECUTOR, memory=NUMBER, first=NUMBER, count=NUMBER, limit=NUMBER,
            zeros=BYTES),
    Message(111, "note_stored", EXECUTOR, memory=NUMBER, ranges=WORDS, fingerprints=BYTES),
    # If `memory` is BUNDLE, the runs are the ids and sizes of whole small allocations.
    # With `searches`, a set of `whose`, it replies only with whether they hold such an address.
    Message(63, "fetch", EXECUTOR, memory=NUMBER, runs=WORDS, into=POINTER, frozen=NUMBER,
            searches=NUMBER),
    # Replies with the words of a `struct address_counts`.
    Message(69, "count_addresses", EXECUTOR),
    Message(64, "store", EXECUTOR, memory=NUMBER, runs=WORDS, bytes=BYTES),
    Message(65, "clear", EXECUTOR, memory=NUMBER, offset=NUMBER, size=NUMBER),
    Message(66, "probe_launch", EXECUTOR, context=NUMBER, dimensions=NUMBER, size=TRIPLE,
            offset=TRIPLE, source=BYTES, options=BYTES, constant_sizes=WORDS, value_size=NUMBER,
            local=TRIPLE),
    Message(67, "settle", EXECUTOR),
    Message(68, "headroom", EXECUTOR, size=NUMBER),  # fails unless so much memory could be had

    # Restore points. After `prepare_freeze`, a visitor reads memory as it was at the app's next
    # `freeze`, and only those allocations that are newer than `last_id` or written after `version`.
    Message(112, "prepare_freeze", EXECUTOR, version=NUMBER, last_id=NUMBER, host_room=NUMBER),
    Message(113, "freeze", EXECUTOR),  # replies with the version, and the frozen allocations' ids
    Message(114, "thaw", EXECUTOR, ids=WORDS),
    # Makes room for an allocation's copy ahead of the freeze, so that the app need not wait for it.
    Message(116, "reserve_copy", EXECUTOR, memory=NUMBER),
    # While it is on, each command waits for all earlier ones. It may come before `adopt`.
    Message(115, "serialise", EXECUTOR, on=NUMBER),

    # Between a shim and its supervisor. A note is Python's own, and the shim only keeps it.
    # An app that enrols again, after a checkpoint, brings its note.
    Message(70, "enrol", OTHER, version=NUMBER, pid=NUMBER, app_note=BYTES,
            environment=BYTES, thread=NUMBER),
    Message(71, "welcome", OTHER, name=BYTES, control=BYTES, migrate_every=NUMBER, trace=BYTES,
            note=BYTES, hears_silence=NUMBER, host_timeout_ms=NUMBER, journal_folder=BYTES,
            journal_limit=NUMBER),
    Message(72, "move_me", OTHER),
    Message(73, "moved", OTHER, note=BYTES, left=BYTES),
    Message(74, "notice", OTHER, note=BYTES, control=BYTES),
    Message(75, "silence", OTHER, location_note=BYTES, control=BYTES),
    Message(76, "lost", OTHER, location_note=BYTES),
    Message(77, "journal_grown", OTHER),
    # On a connection of its own. The answers add up to the recipe with accessors, if it needs any.
    Message(78, "add_accessors", OTHER, recipe=BYTES, size=NUMBER),

    # The shim's control socket.
    # With `builds`, the devices' answers and each build's device and recipe come before the reply.
    # After a build come those of its functions that use local memory. `answers` omits the builds.
    Message(80, "status", CONTROL, version=NUMBER, builds=NUMBER, answers=NUMBER),
    Message(81, "begin_move", CONTROL),
    # With `retired`, also those of the freed objects that a replay of the journal would need.
    Message(82, "records", CONTROL, after=NUMBER, retired=NUMBER),
    Message(83, "pace", CONTROL, shallow=NUMBER, throttle=NUMBER, hold_builds=NUMBER),
    Message(84, "connect", CONTROL, route=NUMBER, address=BYTES, worker=BYTES, server_key=BYTES,
            public_key=BYTES, secret_key=BYTES, libraries=BYTES, selector=BYTES, note=BYTES,
            rosters=BYTES, priority=STATUS),
    # The queues must drain by the deadline. At the limit, if there is one, the gate opens.
    Message(85, "pause", CONTROL, deadline_ms=NUMBER, limit_ns=NUMBER),
    Message(86, "unpause", CONTROL),
    # With `prepare` it stops short of the commit point, and replies with zero.
    Message(87, "commit", CONTROL, pause=NUMBER, answers=BYTES, prepare=NUMBER),
    Message(88, "renew", CONTROL),
    Message(89, "state", OTHER, pid=NUMBER, state=NUMBER, device_bytes=NUMBER, devices=NUMBER,
            app_note=BYTES, location_note=BYTES, device=BYTES, restore_point=NUMBER,
            restore_point_age_ns=NUMBER, journal_size=NUMBER, journal_load=NUMBER,
            can_follow=NUMBER, used_devices=NUMBER),
    Message(90, "detach", CONTROL, wake=BYTES),
    Message(95, "worker_ended", CONTROL, location_note=BYTES),
    # Quiesces, marks the place in the journal and freezes the memory. It replies with a `marked`.
    Message(120, "mark", CONTROL, deadline_ms=NUMBER, location_note=BYTES, journal_folder=BYTES,
            journal_limit=NUMBER),
    Message(121, "marked", OTHER, number=NUMBER, last_id=NUMBER, version=NUMBER, frozen=WORDS),
    # That mark has become the restore point, so the journal before it can go.
    Message(122, "trim", CONTROL, number=NUMBER),
    # Replays the journal at the destination, which has the objects in `made`, and commits.
    Message(123, "replay", CONTROL, number=NUMBER, made=WORDS, answers=BYTES,
            allows_divergence=NUMBER),
    # In a move: replays the journal at the destination for a while, as the app runs on. It replies
    # with a `following`, and the ids of the objects that it has made. `last` ends the replay.
    # A deadline says when the source will go. The replay can then take its place.
    Message(126, "follow", CONTROL, programs=WORDS, last=NUMBER, drop=NUMBER, deadline_ms=NUMBER),
    Message(119, "search_host", CONTROL),  # replies with whether its pages hold an SVM address
    Message(128, "recency", CONTROL),  # replies with pairs: a usage's id, and its last launch
    Message(127, "stalls", CONTROL),  # replies with two words: the longest, and the time held back
    Message(124, "keep_waiting", CONTROL),  # no device can take the app for now
    Message(125, "unprotect", CONTROL, reason=BYTES),

    # In the journal only.
    Message(130, "read_result", OTHER, event=NUMBER, hash=NUMBER),

    # Stored only. `usage` is a record of what the app has asked of a kernel.
    Message(100, "usage", OTHER, id=NUMBER, function=NUMBER, dimensions=NUMBER, has_local=NUMBER,
            offset=TRIPLE, size=TRIPLE, local=TRIPLE, local_memory=NUMBER, promised=NUMBER,
            constant_size=NUMBER, argument_sizes=WORDS),
    Message(101, "recipe", OTHER, form=NUMBER, stage=NUMBER, text=BYTES, options=BYTES,
            constants=WORDS, inputs=BYTES, driver=BYTES),
    Message(102, "envelope", OTHER, binary_type=NUMBER, recipe=BYTES, driver=BYTES, native=BYTES),
    # The macros that the app's compiler predefines. `languages` has a bit for each major version.
    Message(103, "compiler", OTHER, driver=BYTES, default_language=NUMBER, macros=BYTES),
    Message(104, "macro", OTHER, name=BYTES, languages=NUMBER, value=BYTES, needs_device=NUMBER),
    # Records of what the app has been told. One that is `implied` it did not ask, but relies on.
    Message(105, "device_query", OTHER, id=NUMBER, device=NUMBER, param=NUMBER),
    Message(106, "sub_group_query", OTHER, id=NUMBER, function=NUMBER, param=NUMBER, input=BYTES,
            answer=BYTES, implied=NUMBER),
    # The app has passed an address to this kernel inside a value, where it cannot be translated.
    Message(107, "address_in_value", OTHER, id=NUMBER, name=BYTES),
]
# fmt: on

ENUMS = {
    "route": ["none", "shm", "zmq", "direct", "tls"],
    "state": [
        "running",
        "moving",
        "paused",
        "suspended",
        "lost",
        "unreachable",
        "recovering",
        "waiting",
    ],
    # What a program is made from, and what is done to it.
    "form": ["source", "il", "binary", "link"],
    "stage": ["build", "compile", "load"],
    # What a kernel's parameter is, and what a launch passes for it.
    "argument": [
        "unset",
        "value",
        "local",
        "memory",
        "read_only",
        "sampler",
        "image",
        "unknown",
        "pointer",
    ],
    # SVM and USM addresses, as bits: those that the app knows, and the device's where they differ.
    "whose": ["none", "app", "device", "both"],
    # How fingerprints are taken. The first three use the kernel, and `export` replies with its
    # binary. The others hash on the host, as a CPU device does whatever it is asked.
    "scan_method": ["compile", "binary", "export", "read_back", "in_place"],
    "following": ["behind", "caught_up", "needs_program", "dropped"],
    # Why a control request was turned down.
    "refusal": [
        "none",
        "version",
        "moving",
        "building",
        "deadline",
        "expired",
        "lost",
        "failed",
        "recovering",
        "diverged",
        "died",
    ],
}

LIMITS = {
    "max_packet": 256 << 20,
    "max_devices": 16,
    "max_objects": 4 << 20,
    "max_recipe_depth": 16,
    "chunk_size": 64 << 10,  # of memory, for each fingerprint
    "fingerprint_size": 16,
    "scan_key_size": (64 << 10) + 64,
    "max_scan_chunks": 1024,
    "max_differences": 16384,
    "max_fetch": 16 << 20,
    "max_bundle": 1024,
    "bundle": (1 << 63) - 1,  # in place of an allocation's id
}
