"""A real server process, and real clients on real sockets."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from threading import Thread

import numpy as np
import psutil
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from conftest import PLAIN, copy_photos
from dualsplat import DualSplatError, update
from dualsplat.engine.conformance import Scene
from dualsplat.service.keys import Keyring
from dualsplat_shared import marks, pictures
from dualsplat_shared.edits import Edits
from dualsplat_shared.events import Event, Mask, Preview, Progress, Result, Stage
from dualsplat_shared.link import codec, sharing, transfer
from dualsplat_shared.link import messages as m
from dualsplat_shared.link.client import Job
from dualsplat_shared.link.connection import Connection
from dualsplat_shared.link.pairing import Pairing
from dualsplat_shared.run import RunFolder
from dualsplat_shared.tasks import Clean, Solve, Update

WORKSPACE = "a" * 32


def drive(work):
    """Yields a client's events, and returns its outcome."""
    try:
        while True:
            if (event := next(work)) is None:
                time.sleep(0.002)
            else:
                yield event
    except StopIteration as stop:
        return stop.value


def ask(connection, request, expected=m.Done):
    with pytest.raises(StopIteration) as stop:
        next(drive(connection.ask(request, expected)))
    return stop.value.value


class Relay:
    """A TCP link that can be cut, and that keeps all it has carried."""

    def __init__(self, address):
        self.listener, self.ends, self.carried, self.down = socket.create_server(("127.0.0.1", 0)), [], [], False
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        Thread(target=self.accept, args=(int(address.split(":")[1]),), daemon=True).start()

    def accept(self, port):
        with suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                self.ends += [near, far]
                for pair in ((near, far), (far, near)):
                    Thread(target=self.carry, args=pair, daemon=True).start()

    def carry(self, source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.carried.append(data)
                target.sendall(data)

    def cut(self):
        while self.ends:
            self.ends.pop().shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("server")
    command = ["serve", "--listen=127.0.0.1:*", "--attached", f"--home={home}", f"--connection-file={home / 'owner'}"]
    with subprocess.Popen([sys.executable, "-m", "dualsplat", *command], stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        process.home, process.owner = home, Pairing.parse((home / "owner").read_text())
        yield process
        assert process.poll() is None
        family = psutil.Process(process.pid).children()
        process.stdin.close()
        assert process.wait(10) == 0
    assert not any(member.is_running() for member in family)


@pytest.fixture
def connect(server):
    made = []

    def connection(who, address=None):
        pairing = who if isinstance(who, Pairing) else Keyring(server.home).pair(who, address or server.owner.address)
        made.append(Connection(pairing, patience=20))
        return made[-1]

    yield connection
    for each in made:
        each.close()


def test_a_remote_clean_survives_a_cut_link_and_sends_photos_once(server, connect, small, tmp_path):
    relay, run, stage, cut = Relay(server.owner.address), RunFolder(tmp_path / "run"), "", set()
    connection = connect("ann", relay.address)
    for event in drive(Job(connection, small, run.root).start(Clean(replace(PLAIN, steps=600)))):
        stage = event.name if isinstance(event, Stage) else stage
        if isinstance(event, Progress) and stage in {"training", "download"} - cut:
            relay.cut()
            cut.add(stage)
    assert (len(cut), type(event), event.folder, run.finished()) == (2, Result, str(run.root), True)
    assert run.splat.read_bytes() == (server.home / f"files/ann/workspaces/{run.identity()}/run/splat.ply").read_bytes()
    assert run.source(run.read()) == small
    assert b"0001.jpg" not in b"".join(relay.carried)

    relay.carried.clear()
    work = drive(Job(connection, small, run.root).start(Update(PLAIN)))
    next(event for event in work if isinstance(event, Stage) and event.name == "photos")
    assert sum(map(len, relay.carried)) < (small / "images/0000.jpg").stat().st_size
    list(work)
    assert "updating" in run.read().seconds


def list_uploaded_files(server, artist):
    """Return the names of the inputs in the artist's only workspace, and the content of all uploads."""
    (workspace,) = (server.home / "files" / artist / "workspaces").iterdir()
    paths = (path for part in ("capture", "masks") for path in (workspace / part).rglob("*") if path.is_file())
    content = b"".join(path.read_bytes() for path in (server.home / "files" / artist / "blobs").iterdir())
    return sorted(path.relative_to(workspace).as_posix() for path in paths), content


def test_remote_job_on_footage_uploads_only_training_inputs(server, connect, demo, tmp_path):
    source = copy_photos(demo, demo.cameras[20:25], tmp_path / "photos")
    run = RunFolder(tmp_path / "run")
    for name in ("photos/paperwork/contract.pdf", "photos/raw.dng", "own/notes.txt", "own/signature.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("confidential")
    pictures.write_mask(tmp_path / "own/0020.png", np.indices((384, 576))[0] < 40)
    settings = replace(PLAIN, masks=str(tmp_path / "own"))
    connection = connect("dora")

    list(drive(Job(connection, source, run.root).start(Solve(settings))))
    assert (len(list((run.poses / "images").iterdir())), run.record.exists()) == (5, False)
    list(drive(Job(connection, source, run.root).start(Clean(settings))))
    assert "poses" not in run.read().seconds
    (run.edits / "notes").mkdir(parents=True)
    (run.edits / "notes/todo.txt").write_text("confidential")
    list(drive(Job(connection, source, run.root).start(Update(settings))))

    names, content = list_uploaded_files(server, "dora")
    assert names == [*(f"capture/images/00{number}.jpg" for number in range(20, 25)), "masks/0020.png"]
    assert b"confidential" not in content
    assert str(tmp_path).encode() not in content
    assert str(server.home) not in run.record.read_text() + run.report.read_text()
    assert any("raw.dng" in warning for warning in run.read().warnings)
    assert update(run.root).masked == pytest.approx(40 / 384 / 5, abs=1e-4)


def test_remote_job_keeps_edits_and_settings_and_omits_left_out_photos(server, connect, small, tmp_path):
    run = RunFolder(tmp_path / "run")
    rows = np.indices((384, 576))[0]
    pictures.write_mask(tmp_path / "all.png", rows < 40)
    settings = replace(PLAIN, masks=str(tmp_path / "all.png"), leave_out=("0003.jpg",))
    connection = connect("fred")
    job = Job(connection, small, run.root)
    next(event for event in drive(job.start(Clean(settings))) if isinstance(event, Stage) and event.name == "photos")
    list(drive(Job(connection, small, run.root, job.id).rejoin()))
    assert run.resolve_settings(run.read()) == settings
    assert (small / "images/0003.jpg").read_bytes() not in list_uploaded_files(server, "fred")[1]
    original_splat = run.splat.read_bytes()

    with Edits(run).step() as step:
        step.mark("0000.jpg", rows >= 192, marks.REMOVE)
    for event in drive(Job(connection, small, run.root).start(Update(settings))):
        if isinstance(event, Stage) and event.name == "updating":
            pictures.write_mask(run.mask("0000.jpg"), rows < 100)
    assert run.splat.read_bytes() != original_splat
    is_removed = pictures.read_marks(run.marks("0000.jpg"), (384, 576)) == marks.REMOVE
    assert np.array_equal(is_removed, (rows >= 192) | ((rows >= 40) & (rows < 100)))

    assert [Edits(run).undo() for _ in range(3)] == [1, 1, 0]
    list(drive(Job(connection, small, run.root).start(Update(settings))))
    assert run.splat.read_bytes() == original_splat
    assert np.array_equal(pictures.read_mask(run.mask("0000.jpg")), rows < 40)


def test_serve_does_not_replace_a_foreign_connection_file(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    command = ["serve", "--attached", f"--home={tmp_path}", f"--connection-file={tmp_path / 'notes.txt'}"]
    assert subprocess.run([sys.executable, "-m", "dualsplat", *command], input=b"").returncode == 2
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_an_upload_resumes_and_is_checked(connect):
    connection, content = connect("bob"), np.arange(200, dtype=np.uint8)
    digest = hashlib.sha256(content).hexdigest()
    offer = m.Offer(WORKSPACE, [m.File("capture/a.jpg", digest, 200)])
    for offset, data, wanted in (
        (0, content[::-1], 0),
        (0, content[:80], 80),
        (0, content[:80], 80),
        (80, content[80:], None),
    ):
        ask(connection, m.Put(digest, offset, data))
        assert ask(connection, offer, m.Wanted).offsets.get(digest) == wanted
    assert ask(connect("eve"), offer, m.Wanted).offsets == {digest: 0}


def test_jobs_queue_and_each_artist_sees_only_their_own(connect, small, tmp_path):
    first, second = Job(connect("ann"), small, tmp_path / "a"), Job(connect("bob"), small, tmp_path / "b")
    next(e for e in drive(first.start(Clean(replace(PLAIN, steps=100_000)))) if isinstance(e, Preview))
    work = drive(second.start(Clean(PLAIN)))
    assert next(e for e in work if isinstance(e, Stage) and e.name == "queue").title == "Waiting for 1 other job"
    for request in (m.Poll(first.id, 0), m.Cancel(first.id)):
        with pytest.raises(DualSplatError, match="does not know"):
            ask(second.connection, request)
    list(drive(first.cancel()))
    assert isinstance(list(work)[-1], Result)


def test_a_worker_that_dies_gives_a_message(server, connect, small, tmp_path):
    work = drive(Job(connect(server.owner), small, tmp_path / "run").start(Clean(replace(PLAIN, steps=100_000))))
    next(event for event in work if isinstance(event, Progress) and event.loss)
    psutil.Process(server.pid).children()[0].kill()
    with pytest.raises(DualSplatError, match="worker died"):
        list(work)


def test_a_wrong_or_revoked_key_is_refused(server, connect):
    assert sys.platform == "win32" or (server.home / "owner").stat().st_mode & 0o077 == 0
    with pytest.raises(DualSplatError, match="refuses this pairing code"):
        ask(connect(replace(server.owner, secret_key=zmq.curve_keypair()[1].decode())), m.Hello())
    impostor = Connection(replace(server.owner, server_key=zmq.curve_keypair()[0].decode()), patience=0.5)
    with closing(impostor), pytest.raises(DualSplatError, match="does not answer"):
        ask(impostor, m.Hello())
    connection = connect("carl")
    assert not ask(connection, m.Hello(), m.Welcome).owner
    Keyring(server.home).revoke("carl")
    with pytest.raises(DualSplatError, match="revoked"):
        ask(connection, m.Hello())


@pytest.mark.parametrize(
    "request_",
    [
        m.Start("job", Clean(PLAIN), m.Paths("capture", "run"), False),
        m.Start("job", Clean(PLAIN), m.Uploaded("../bob"), False),
        m.Offer(WORKSPACE, [m.File("capture/../../x", "0" * 64, 0)]),
        m.Offer(WORKSPACE, [m.File("run/work/checkpoints/x", "0" * 64, 0)]),
        m.Put("../x", 0, np.zeros(1, np.uint8)),
        m.Put("0" * 64, 0, np.zeros(2 * m.CHUNK_BYTES, np.uint8)),
        m.Get(WORKSPACE, "masks/../../../../../server.key", 0),
    ],
)
def test_a_client_cannot_name_a_path(connect, request_):
    with pytest.raises(DualSplatError, match=r"owner|hexadecimal|inside|not one of|too large"):
        ask(connect("eve"), request_)


@pytest.mark.parametrize(
    "name", ["../x", "masks/../../x", "/x", "masks/C:x", "masks\\..\\..\\x", "masks/nul.png", "x.blend"]
)
def test_a_server_cannot_write_outside_the_run(tmp_path, name):
    class Lying:
        def ask(self, request, expected):
            yield
            return m.Listing([m.File(name, hashlib.sha256().hexdigest(), 0)])

    with pytest.raises(DualSplatError, match=r"inside|not one of"):
        list(transfer.download(Lying(), WORKSPACE, RunFolder(tmp_path / "run"), sharing.RESULTS))
    assert not list(tmp_path.iterdir())


def test_a_thousand_malformed_messages_are_refused(connect):
    connection, random = connect("eve"), np.random.default_rng(0)
    good = json.loads(codec.encode(m.Start("job", Clean(PLAIN), m.Uploaded(WORKSPACE), False))[0])

    def malformed(number):
        whole = json.dumps(good).encode()
        if number % 4 == 0:
            return [random.bytes(random.integers(200)) for _ in range(random.integers(6))]
        if number % 4 == 1:
            return [whole[: random.integers(len(whole))] if number % 8 == 1 else b"[" * 100_000]
        broken = json.loads(whole)
        inner = broken["message"] if number % 4 == 2 else broken["message"]["task"]["settings"]
        inner[random.choice([key for key in inner if key != "type"])] = [[1], {"a": 1}, 1e99][random.integers(3)]
        return [json.dumps(broken).encode()]

    for number in range(1000):
        connection._socket.send_multipart([b"ticket", *malformed(number)])
        assert isinstance(codec.decode(connection._socket.recv_multipart()[1:], m.Reply), m.Refused)
    connection._socket.send_multipart([b"ticket", bytes(65 << 20)])  # the server hangs up on this one
    assert ask(connection, m.Hello(), m.Welcome).version


def test_another_version_is_named():
    with pytest.raises(DualSplatError, match=r"version 9\.0"):
        codec.decode([b'{"protocol": 2, "version": "9.0"}'], m.Reply)


@given(st.text(), st.integers(1, 9), st.integers(1, 9))
def test_events_survive_the_codec(text, height, width):
    mask, splats = np.eye(height, width, dtype=bool), Scene(count=height).splats()
    assert codec.decode(codec.encode(Stage(text, text)), Event) == Stage(text, text)
    assert np.array_equal(codec.decode(codec.encode(Mask(text, mask)), Event).transient, mask)
    narrow = replace(splats, **{name: values.astype(np.float32) for name, values in vars(splats).items()})
    assert np.array_equal(codec.decode(codec.encode(Preview(narrow)), Event).splats.sh, narrow.sh)


@given(st.text("ab./\\: \0", max_size=8))
def test_any_name_stays_inside_or_is_refused(tmp_path_factory, name):
    folder = tmp_path_factory.getbasetemp()
    with suppress(DualSplatError):
        assert folder in sharing.inside(folder, name).resolve().parents


def test_a_clean_between_two_network_namespaces_with_the_cable_pulled(small, tmp_path):
    near, far = (f"dualsplat-{side}-{os.getpid()}" for side in ("near", "far"))

    def ip(*words):
        subprocess.run(["ip", *" ".join(words).split()], check=True)

    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", near]).returncode:
        pytest.skip("needs the right to make network namespaces")
    with ExitStack() as undo:
        undo.callback(ip, "netns delete", near)
        ip("netns add", far)
        undo.callback(ip, "netns delete", far)
        ip(f"-n {near} link add cable type veth peer name cable netns {far}")
        for host, side in enumerate((near, far), 1):
            ip(f"-n {side} address add 192.0.2.{host}/24 dev cable")
            ip(f"-n {side} link set cable up")

        def python_in(side, *arguments):
            command = ["ip", "netns", "exec", side, sys.executable, *arguments]
            return undo.enter_context(
                subprocess.Popen(command, stdin=-1, stdout=-1, text=True, cwd=Path(__file__).parent)
            )

        python_in(
            far, "-m", "dualsplat", "serve", "--listen=192.0.2.2:7421", "--attached", f"--home={tmp_path}"
        ).stdout.readline()
        code = Keyring(tmp_path).pair("ann", "192.0.2.2:7421").code()
        client = python_in(near, __file__, code, small, tmp_path / "run")
        assert "training\n" in client.stdout
        ip(f"-n {near} link set cable down")
        time.sleep(4)
        assert not RunFolder(tmp_path / "run").finished()
        ip(f"-n {near} link set cable up")
        assert client.wait(120) == 0
    assert RunFolder(tmp_path / "run").finished()


if __name__ == "__main__":  # the client of that test
    job = Job(Connection(Pairing.parse(sys.argv[1]), patience=60), Path(sys.argv[2]), Path(sys.argv[3]))
    for told in drive(job.start(Clean(replace(PLAIN, steps=600)))):
        if isinstance(told, Stage):
            print(told.name, flush=True)
    job.connection.close()
