"""Training on Dask, with a real scheduler and worker processes on the loopback address."""

import asyncio
import errno
import gzip
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from samples import force_external_training, make_zipf_lines

import tallygram as tg
from tallygram.execution import cluster, cluster_connection
from tallygram.execution.job import Job
from tallygram.lm.training.external import reading
from tallygram.lm.training.methods.registry import METHODS
from tallygram.text.sources import Source

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")

pytestmark = [pytest.mark.process, pytest.mark.filterwarnings("ignore::ResourceWarning")]

TEXT, DEV = make_zipf_lines(3000, 150), make_zipf_lines(300, 150, seed=1)


@contextmanager
def start_dask(*arguments):
    options = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    command = [sys.executable, "-m", "dask", *map(str, arguments), *options]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A client of a `dask scheduler` process with two `dask worker` processes."""
    directory = tmp_path_factory.mktemp("dask")
    scheduler_options = ["--scheduler-file", directory / "scheduler.json"]
    with ExitStack() as stack:
        stack.enter_context(start_dask("scheduler", "--port", 0, *scheduler_options))
        for _ in range(2):
            options = ["--nthreads", 1, "--no-nanny", "--local-directory", directory]
            stack.enter_context(start_dask("worker", *scheduler_options, *options))
        client = distributed.Client(
            scheduler_file=str(scheduler_options[1]), timeout=60, set_as_default=False
        )
        stack.callback(client.close)
        client.wait_for_workers(2, timeout=60)
        yield client


@pytest.fixture
def shards(write_file, monkeypatch):
    """An uncompressed file that is read as several byte ranges, a gzip file and an empty file."""
    monkeypatch.setattr(reading, "SHARD_BYTES_RANGE", (3000, 3000))
    first, second = ("\n".join(lines).encode() for lines in (TEXT[:150], TEXT[150:]))
    return [
        write_file("a.txt", first),
        write_file("b.gz", gzip.compress(second)),
        write_file("c.txt", b""),
    ]


def save_and_read(result, path):
    result.save(path)
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_matches_local_training(method, client, shards, tmp_path):
    options = {"method": method, "dev": DEV if method == "kneser-ney" else None}
    model = tg.train(shards, 2, client=client, **options)
    path = tmp_path / "m.tgm"
    assert save_and_read(model, path) == save_and_read(tg.train(shards, 2, **options), path)


def test_output_formats_and_options_match_local_training(client, shards, tmp_path):
    options = {"prune": [0, 1], "vocab": [f"w{i}" for i in range(140, 0, -1)], "min_count": 2}
    model, expected = (
        tg.train(shards, client=dask_client, **options) for dask_client in (client, None)
    )
    for name in ("m.arpa", "m.arpa.gz", "m.tgm.gz", "m.bin"):
        assert save_and_read(model, tmp_path / name) == save_and_read(expected, tmp_path / name)
    counts, expected = (
        tg.count(iter(TEXT), 2, client=dask_client) for dask_client in (client, None)
    )
    assert save_and_read(counts, tmp_path / "counts") == save_and_read(
        expected, tmp_path / "counts"
    )
    retrained = tg.train(tmp_path / "counts", 2, client=client)
    assert retrained.ngram_counts == tg.train(TEXT, 2).ngram_counts


def test_command_writes_to_stdout_and_removes_temporary_files(
    client, shards, cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    command = ["train", *(path.name for path in shards), "--order", 2, "-o", "-"]
    assert cli(*command, "--scheduler", client.scheduler.address) == cli(*command)
    assert sorted(tmp_path.iterdir()) == shards


def test_worker_reports_the_line_number_of_invalid_text(client, shards, write_file, tmp_path):
    invalid_path = write_file("bad.txt", "\n".join(TEXT).encode() + b"\n\xff\n")
    with pytest.raises(tg.TextError, match=f"bad.txt, line {len(TEXT) + 1}: byte 0xff"):
        tg.train(invalid_path, client=client, temp_dir=tmp_path)
    assert not list(tmp_path.glob("tallygram-*"))


def test_path_that_workers_cannot_read_is_rejected(client, tmp_path):
    with pytest.raises(tg.ClusterError, match=r"absent: the worker at .* cannot read this path"):
        cluster.Cluster(client, limit_bytes=None).validate_shared_paths(
            [str(tmp_path / "absent")], remedy="Put the text"
        )


@pytest.mark.parametrize("score_range", [{"max": 30}, {"quantiles": (0.1, 0.6)}], ids=str)
def test_filter_skips_the_shards_that_are_finished(score_range, client, write_file, tmp_path):
    model = tg.train(TEXT, 2)
    shards = [
        write_file(f"{i}.txt", "\n".join(make_zipf_lines(900, 150, seed=i))) for i in range(3)
    ]
    (local_directory := tmp_path / "local").mkdir()
    (cluster_directory := tmp_path / "cluster").mkdir()

    def filter_and_count_rewritten_files(model, **score_range):
        previous_mtimes = {
            path.name: path.stat().st_mtime_ns for path in cluster_directory.glob("*.txt")
        }
        result = tg.filter(model, shards, cluster_directory, client=client, **score_range)
        assert result == tg.filter(model, shards, local_directory, **score_range)
        assert 0 < result.kept < result.documents
        assert [entry.name for entry in cluster_directory.iterdir() if entry.is_dir()] == [
            ".tallygram-finished"
        ]
        assert all(
            path.read_bytes() == (cluster_directory / path.name).read_bytes()
            for path in local_directory.iterdir()
        )
        return sum(
            path.stat().st_mtime_ns != previous_mtimes.get(path.name)
            for path in cluster_directory.glob("*.txt")
        )

    assert filter_and_count_rewritten_files(model, **score_range) == 3
    (cluster_directory / "1.txt").unlink()
    with pytest.warns(tg.TallygramWarning, match="Skipped 2 files"):
        assert filter_and_count_rewritten_files(model, **score_range) == 1
    assert filter_and_count_rewritten_files(tg.train(TEXT[1:], 2), **score_range) == 3
    assert filter_and_count_rewritten_files(model, min=20) == 3
    write_file("0.txt", "\n".join(TEXT))
    with pytest.warns(tg.TallygramWarning, match="Skipped 2 files"):
        assert filter_and_count_rewritten_files(model, min=20) == 1


def test_results_come_in_order_up_to_the_first_failure(client):
    def fail_at_some_indices(task_index):
        if task_index in (2, 5):
            time.sleep(0.5 if task_index == 2 else 0)
            raise ValueError(f"task {task_index}")
        return [task_index]

    results = cluster.Cluster(client, limit_bytes=None).map(fail_at_some_indices, 8)
    assert [next(results), next(results)] == [[0], [1]]
    with pytest.raises(ValueError, match="task 2"):
        next(results)


@pytest.mark.parametrize("task_count", [1, 3, 16, 37])
def test_batched_stage_runs_each_task_once(task_count, client, tmp_path):
    def create_file(task_index):
        (tmp_path / str(task_index)).touch(exist_ok=False)

    Job(memory=None, temp_dir=None, client=client, thread_count=1).run_batched_stage(
        "Moving", create_file, task_count
    )
    assert sorted(int(path.name) for path in tmp_path.iterdir()) == list(range(task_count))


def test_training_survives_a_worker_crash(client, shards, tmp_path, monkeypatch):
    """This kills one of the two shared workers, so tests that need both must come before it."""
    iterate_stage, stages, crash_marker = Job.iterate_stage, [], tmp_path / "crash_marker"

    def iterate_with_crash(job, label, task, task_count):
        def crash_once(task_index):
            if task_index == 4 and not crash_marker.exists():
                crash_marker.touch()
                psutil.Process().kill()
            return task(task_index)

        stages.append(label)
        return iterate_stage(
            job, label, crash_once if label == "Merging 2-grams" else task, task_count
        )

    monkeypatch.setattr(Job, "iterate_stage", iterate_with_crash)
    with force_external_training(100_000):
        model = tg.train(shards, client=client)
    assert save_and_read(model, tmp_path / "m.arpa") == save_and_read(
        tg.train(shards), tmp_path / "m.arpa"
    )
    assert "Smoothing 3-grams" in stages
    assert len(client.run(os.getpid)) == 1


@pytest.mark.parametrize("is_listening", [False, True], ids=["closed", "silent"])
def test_unreachable_scheduler_is_reported(
    is_listening, cli, sample_text_path, tmp_path, monkeypatch
):
    monkeypatch.setattr(cluster_connection, "CONNECT_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        if is_listening:
            server.listen()
        else:
            server.close()
        status, _, [message] = cli(
            "train", sample_text_path, "-o", tmp_path / "m", "--scheduler", address
        )
    assert status == 1
    assert f"{address}: cannot connect to a Dask scheduler" in message


def test_a_local_cluster_listens_only_on_loopback(sample_text_path, tmp_path):
    output = tmp_path / "m.arpa"
    command = [
        sys.executable,
        "-m",
        "tallygram",
        "train",
        sample_text_path,
        "-o",
        output,
        "--order",
        "2",
    ]
    listening_addresses, children = set(), set()
    with psutil.Popen([*command, "--scheduler", "local", "--threads", "1"]) as process:
        while process.poll() is None:
            try:
                children |= set(process.children(recursive=True))
                sockets = [
                    connection
                    for monitored_process in (process, *children)
                    for connection in monitored_process.net_connections()
                ]
                listening_addresses |= {
                    connection.laddr for connection in sockets if connection.status == "LISTEN"
                }
            except psutil.Error:
                pass
            time.sleep(0.1)
    assert process.returncode == 0
    assert len(listening_addresses) >= 3
    assert {address.ip for address in listening_addresses} == {"127.0.0.1"}
    assert Path(output).read_bytes() == save_and_read(
        tg.train(sample_text_path, 2), tmp_path / "expected.arpa"
    )


def test_a_local_cluster_requires_its_own_credentials():
    async def connect(address, security):
        options = security.get_connection_args("client")
        await (await distributed.comm.connect(address, timeout=0.5, **options)).close()

    with cluster_connection.connect_client("local", 1) as client:
        [(worker_address, worker)] = client.scheduler_info()["workers"].items()
        addresses = [client.scheduler.address, worker_address, worker["nanny"]]
        worker_process = psutil.Process(client.run(os.getpid)[worker_address])
        listening_addresses = {
            f"tls://{connection.laddr.ip}:{connection.laddr.port}"
            for process in (psutil.Process(), worker_process)
            for connection in process.net_connections()
            if connection.status == "LISTEN"
        }
        assert listening_addresses == set(addresses)  # There is no HTTP port.

        # This client accepts the server's certificate, so only the server can refuse.
        other_security = distributed.Security.temporary()
        other_security.tls_ca_file = client.security.tls_ca_file
        anonymous = distributed.Security()
        for address in addresses:
            asyncio.run(connect(address, client.security))
            for url, security in [
                (address, other_security),
                (address.replace("tls", "tcp"), anonymous),
            ]:
                with pytest.raises((OSError, distributed.comm.core.FatalCommClosedError)):
                    asyncio.run(connect(url, security))
        scratch_directory = Path(worker["local_directory"]).parents[1]
        assert scratch_directory.stat().st_mode & 0o777 == 0o700
    assert not scratch_directory.exists()


def test_a_file_error_from_a_worker_keeps_its_class(client, tmp_path):
    def load_missing_model(_):
        tg.load(tmp_path / "missing")

    with pytest.raises(FileNotFoundError, match="missing: No such file") as caught:
        next(cluster.Cluster(client, limit_bytes=None).map(load_missing_model, 1))
    assert isinstance(caught.value, tg.FileError)
    assert caught.value.errno == errno.ENOENT


def test_workers_read_records(client, write_file, monkeypatch, tmp_path):
    monkeypatch.setattr(reading, "SHARD_BYTES_RANGE", (3000, 3000))
    (tmp_path / "shards").mkdir()
    write_file("shards/a.jsonl", "".join(f'{{"id": 1, "body": "{line}"}}\n' for line in TEXT[:150]))
    write_file("shards/b.csv", "".join(f"{line}\n" for line in ["body", *TEXT[150:]]))
    source = Source(tmp_path / "shards")
    model = tg.train(source, field="body", client=client, temp_dir=tmp_path)
    assert model.score_batch(DEV) == pytest.approx(tg.train(TEXT).score_batch(DEV))
    actual = [
        (summary.format, summary.rows, summary.ignored_columns) for summary in source.summaries
    ]
    assert actual == [("jsonl", 150, ["id"]), ("csv", len(TEXT) - 150, [])]


def test_a_tls_address_requires_a_configuration(cli, sample_text_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tls://127.0.0.1:{server.getsockname()[1]}"
        result = cli("count", sample_text_path, "--scheduler", address)
    assert (result.status, result.stdout) == (1, "")
    assert "TLS is not configured" in result.messages[-1]
