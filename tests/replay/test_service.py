import dataclasses
import pickle
import shutil
import socket
import subprocess
import sys

import grpc
import numpy as np
import pytest
import zstandard
from grpc_health.v1 import health_pb2, health_pb2_grpc

from joyride.core.errors import InputError, RunError
from joyride.core.spaces import Spaces
from joyride.replay import connection
from joyride.replay import shard_pb2 as pb
from joyride.replay.connection import Endpoint, ShardLost, connect
from joyride.replay.messages import MAX_DRAWS, MAX_REQUEST_BYTES, pack
from joyride.replay.records.chunk_writer import ChunkWriter
from joyride.replay.records.sequences import SequenceLayout, state_dtype
from joyride.replay.service import serve
from joyride.replay.sink import ShardedSink
from tests.replay.naive import expected_rows, play, rows_of
from tests.replay.rig import Rig, labelled_chunk

CALLER = pb.Caller(run_id="run")
GOOD = pb.Chunk(env=1, length=1, data=labelled_chunk([9]).data)
FORMAT = {"frame_shape": [1], "stack": 1, "action_count": 4, "n_step": 1}


def channel_to(server):
    return grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)])


def port_of(server):
    return int(server.address.rpartition(":")[2])


def insert(caller=CALLER, **changes):
    """A good chunk, then one with these changes."""
    second = pb.Chunk(**{"env": 2, "length": 1, "data": GOOD.data, **changes})
    return "Insert", pb.InsertRequest(caller=caller, round_index=1, chunks=[GOOD, second])


def sample(**fields):
    return "Sample", pb.SampleRequest(caller=CALLER, **fields)


def read(**fields):
    return "Read", pb.ReadRequest(caller=CALLER, **fields)


def reopen(capacity=10, alpha=0.5, **changes):
    return "Open", pb.OpenRequest(caller=CALLER, format=FORMAT | changes, capacity=capacity, alpha=alpha)


def restore(**fields):
    return "Restore", pb.RestoreRequest(caller=CALLER, page=pb.Page(**fields).SerializeToString())


BAD_REQUESTS = {
    "not protobuf": (("Insert", b"\xff\xff\xff"), "INVALID_ARGUMENT"),
    "not a chunk": (insert(data=b"junk"), "INVALID_ARGUMENT"),
    "a decompression bomb": (insert(data=zstandard.compress(bytes(10**7))), "INVALID_ARGUMENT"),
    "wrongly shaped frames": (insert(data=zstandard.compress(zstandard.decompress(GOOD.data) * 2)), "INVALID_ARGUMENT"),
    "too many priorities": (insert(priorities=bytes(16)), "INVALID_ARGUMENT"),
    "another run's chunks": (insert(pb.Caller(run_id="other")), "PERMISSION_DENIED"),
    "another shard's chunks": (insert(pb.Caller(run_id="run", shard=1)), "PERMISSION_DENIED"),
    "another run's close": (("Close", pb.CloseRequest(caller={"run_id": "other"})), "PERMISSION_DENIED"),
    "a NaN default": (("Commit", pb.CommitRequest(caller=CALLER, default_priority=np.nan)), "INVALID_ARGUMENT"),
    "a NaN update": (sample(generations=bytes(8), ids=bytes(8), priorities=pack([np.nan], "f8")), "INVALID_ARGUMENT"),
    "priorities without ids": (sample(priorities=bytes(8)), "INVALID_ARGUMENT"),
    "half a fraction": (sample(fractions=bytes(4)), "INVALID_ARGUMENT"),
    "a NaN fraction": (sample(fractions=pack([np.nan], "f8")), "INVALID_ARGUMENT"),
    "too many draws": (sample(fractions=bytes(8 * MAX_DRAWS + 8)), "INVALID_ARGUMENT"),
    "a read of another generation": (read(generations=bytes(8), ids=bytes(8)), "NOT_FOUND"),
    "a read without generations": (read(ids=bytes(8)), "INVALID_ARGUMENT"),
    "a cursor inside a chunk": (("Export", pb.ExportRequest(caller=CALLER, cursor=1)), "INVALID_ARGUMENT"),
    "no capacity": (reopen(capacity=0), "INVALID_ARGUMENT"),
    "a capacity beyond memory": (reopen(capacity=2**60), "RESOURCE_EXHAUSTED"),
    "a NaN alpha": (reopen(alpha=np.nan), "INVALID_ARGUMENT"),
    "huge frames": (reopen(frame_shape=[3, 10**5, 10**5]), "INVALID_ARGUMENT"),
    "a page of junk": (restore(chunks=[b"junk"], lengths=b"\x01", masses=pack([1], "f8")), "INVALID_ARGUMENT"),
    "a page without masses": (restore(chunks=[GOOD.data], lengths=b"\x01"), "INVALID_ARGUMENT"),
    "a negative first id": (restore(header={"version": 1, "format": FORMAT, "first_id": -1}), "INVALID_ARGUMENT"),
}


def assert_refused_and_intact(server, method, message, status):
    rig = Rig([Endpoint(server.address)])
    rig.add(labelled_chunk([0, 1], [1, 2]))
    before = list(rig.replay.export(0))
    with channel_to(server) as channel, pytest.raises(grpc.RpcError) as refusal:
        channel.unary_unary(f"/joyride.replay.Shard/{method}")(message, timeout=20)
    assert refusal.value.code().name == status
    assert refusal.value.details()
    rig.replay.commit(1)
    assert list(rig.replay.export(0)) == before
    assert rig.labels(draws=50) == {0, 1}


@pytest.mark.parametrize("case", BAD_REQUESTS)
def test_a_bad_request_is_refused_and_leaves_the_contents_intact(start_server, case):
    (method, request), status = BAD_REQUESTS[case]
    message = request if isinstance(request, bytes) else request.SerializeToString()
    assert_refused_and_intact(start_server(), method, message, status)


def test_an_oversized_message_is_refused_and_leaves_the_contents_intact(start_server):
    assert_refused_and_intact(start_server(), "Insert", bytes(MAX_REQUEST_BYTES + 1), "RESOURCE_EXHAUSTED")


def test_a_batch_of_512_incompressible_transitions_arrives(start_server):
    spaces = Spaces((1, 84, 84), stack=4, action_count=3)
    rig, writer = Rig([Endpoint(start_server().address)], spaces=spaces, n_step=3), ChunkWriter(0, spaces, 3, 0.9)
    steps = play(np.random.default_rng(0), spaces, 100)
    rig.add(*(chunk for step in steps for chunk in writer.add(*step)))
    rows = rows_of(rig.draw(512).records)
    assert len(rows) == 512
    assert set(rows) <= set(expected_rows(steps, spaces, 3, 0.9))


def test_the_health_service_answers_without_a_token(start_server):
    with channel_to(start_server(token="secret")) as channel:
        for service in ("", "joyride.replay.Shard"):
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service), 20)
            assert reply.status == health_pb2.HealthCheckResponse.SERVING


def test_a_server_serves_one_run_at_a_time(start_server):
    endpoints = [Endpoint(start_server().address)]
    Rig(endpoints).add(labelled_chunk([0]))
    with pytest.raises(InputError, match="another run holds it"):
        Rig(endpoints, run_id="other")
    resumed = Rig(endpoints)
    assert resumed.total("size") == 0
    resumed.replay.close()
    Rig(endpoints, run_id="other")


def test_one_server_listed_twice_is_refused(start_server):
    with pytest.raises(InputError, match="listed twice"):
        Rig([Endpoint(start_server().address)] * 2).add()


@pytest.mark.parametrize("token", [None, "", "wrong"])
def test_a_server_with_a_token_refuses_calls_without_it(start_server, token):
    server = start_server(token="sécret")
    rig = Rig([Endpoint(server.address, "sécret")])
    rig.add(labelled_chunk([0]))
    with pytest.raises(InputError, match="token"):
        Rig([Endpoint(server.address, token)])
    assert rig.labels(draws=5) == {0}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "[::]"])
@pytest.mark.parametrize("token", [None, ""])
def test_listening_beyond_loopback_demands_a_token(host, token):
    with pytest.raises(InputError, match="JOYRIDE_REPLAY_TOKEN"):
        serve(host, 0, token)


def test_a_busy_or_impossible_port_is_refused(start_server):
    with pytest.raises(InputError, match="in use"):
        start_server(port_of(start_server()))
    with pytest.raises(InputError, match="65535"):
        start_server(70_000)


def make_certificate(folder, name):
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=replay"
    arguments = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([*command.split(), *arguments], check=True, capture_output=True)
    return cert, key


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make certificates")
def test_tls_serves_only_clients_that_trust_the_certificate(start_server, tmp_path):
    (cert, key), (other_cert, other_key) = make_certificate(tmp_path, "server"), make_certificate(tmp_path, "other")
    server = start_server(token="secret", tls_cert=cert, tls_key=key)
    rig = Rig([Endpoint(server.address, "secret", cert.read_bytes())])
    rig.add(labelled_chunk([0]))
    assert rig.labels(draws=5) == {0}
    for authority in (None, other_cert.read_bytes()):
        with pytest.raises(ShardLost):
            Rig([Endpoint(server.address, "secret", authority)])
    with pytest.raises(InputError, match="certificate"):
        start_server(tls_cert=cert, tls_key=other_key)


def test_bad_certificate_files_are_refused(start_server, tmp_path):
    junk = tmp_path / "junk.pem"
    junk.write_text("junk")
    for cert, key in [(junk, junk), (junk, None), (None, junk), (tmp_path / "missing.pem", junk)]:
        with pytest.raises(InputError, match="certificate"):
            start_server(tls_cert=cert, tls_key=key)


def test_channels_ignore_a_proxy_in_the_environment(start_server, monkeypatch):
    not_a_proxy = start_server()
    for name in ("grpc_proxy", "https_proxy", "http_proxy"):
        monkeypatch.setenv(name, f"http://{not_a_proxy.address}")
    for name in ("no_grpc_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    Rig([Endpoint(start_server().address)]).add(labelled_chunk([0]))


def test_endpoints_and_losses_cross_processes_and_the_token_is_not_shown():
    endpoint = Endpoint("127.0.0.1:1", token="secret")
    assert pickle.loads(pickle.dumps(endpoint)) == endpoint
    assert "secret" not in repr(endpoint)
    assert pickle.loads(pickle.dumps(ShardLost(3, "gone"))).index == 3


def test_a_run_goes_on_after_a_shard_is_lost_and_comes_back(start_server, capsys):
    servers = [start_server(), start_server()]
    rig = Rig([Endpoint(server.address) for server in servers])

    def chunks(sequence):
        return [labelled_chunk([10 * sequence + env], env=env, sequence=2 * sequence) for env in range(2)]

    rig.add(*chunks(0))
    saved = rig.save()
    rig.add(*chunks(1))
    servers[0].stop()
    rig.sink.insert(2, chunks(2))
    assert "dropped chunks of round 2" in capsys.readouterr().err
    for call in (lambda: rig.replay.commit(2), rig.draw):
        with pytest.raises(ShardLost) as lost:
            call()
        assert lost.value.index == 0
    assert rig.replay.stats()[0].size == 2

    start_server(port_of(servers[0]))
    with pytest.raises(ShardLost, match="restarted"):
        rig.replay.commit(2)
    rig.replay.replace(0, connect(rig.targets[0]))
    rig.replay.restore(saved, only=0)
    rig.replay.commit(2)
    rig.round = 3
    rig.add(*chunks(3))
    assert rig.labels() == {0, 1, 11, 21, 30, 31}


def test_a_silent_shard_is_lost_at_the_deadline(monkeypatch):
    monkeypatch.setattr(connection, "DEADLINE_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(ShardLost, match="Deadline"):
        Rig([Endpoint(f"127.0.0.1:{silent.getsockname()[1]}")])


def test_a_shard_killed_in_the_middle_of_sampling_is_noticed_without_the_deadline(monkeypatch):
    monkeypatch.setattr(connection, "DEADLINE_SECONDS", 60.0)
    program = (
        "import sys; from joyride.replay.service import serve; server = serve('127.0.0.1', 0); "
        "print(server.address, 'torch' in sys.modules or 'ray' in sys.modules, flush=True); server.wait()"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as process:
        try:
            address, imports_torch_or_ray = process.stdout.readline().split()
            rig = Rig([Endpoint(address)])
            rig.add(labelled_chunk([0]))
            samples = rig.replay.samples(range(10**9), 4, 1)
            next(samples)
        finally:
            process.kill()
    assert imports_torch_or_ray == "False"
    with pytest.raises(ShardLost) as lost:
        list(samples)
    assert "Deadline" not in str(lost.value)
    rig.replay.close()


def test_a_sink_reports_refusals_instead_of_dropping_chunks(start_server):
    rig = Rig([Endpoint(start_server().address)])
    stranger = ShardedSink(dataclasses.replace(rig.settings, run_id="other"), [connect(rig.targets[0])])
    with pytest.raises(InputError, match="another run"):
        stranger.insert(0, [labelled_chunk([0])])
    with pytest.raises(RunError, match="not Zstandard"):
        rig.sink.insert(0, [dataclasses.replace(labelled_chunk([0]), data=b"not a chunk")])


def test_a_shard_counts_a_sequence_as_its_steps_when_it_checks_its_memory():
    layout = SequenceLayout(Spaces((1, 84, 84), 1, 4), 0, 4000, state_dtype({}))
    with pytest.raises(InputError, match="40,000,000,000 transitions need"):
        Rig(spaces=layout.spaces, sequences=layout, capacity=10**7)


def test_a_server_of_another_release_is_refused(monkeypatch):
    monkeypatch.setattr("joyride.replay.buffer.PROTOCOL_VERSION", 0)
    with pytest.raises(InputError, match="replay server 0 is of another release"):
        Rig()
