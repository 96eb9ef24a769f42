"""s3:// through boto3, against moto's server on this machine's loopback."""

import itertools
import shutil
import uuid

import helpers
import pytest
import soak
from helpers import TINY, ZERO_FILLED, scores, write, write_scan
from my_lab import Eventful, at_call
from sequences import gradient_echo, recorded
from soak import assert_same_run, outcome

import recon
from recon import cli
from recon.files import s3, storage

boto3 = pytest.importorskip("boto3", reason="the extra s3 is not installed")
pytestmark = [pytest.mark.cpu, pytest.mark.filterwarnings("ignore")]

EVENTFUL = ["MODEL.MODEL_NAME=my_lab.Eventful", "SOLVER.MAX_EPOCH=4", "TRAIN.CHECKPOINT_KEEP=1"]


@pytest.fixture(scope="module")
def endpoint():
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


class Bucket:
    def __init__(self):
        self.client, self.name = boto3.Session().client("s3"), f"b{uuid.uuid4().hex}"
        self.client.create_bucket(Bucket=self.name)

    def __str__(self):
        return f"s3://{self.name}"

    def put(self, folder, prefix):
        for path in folder.rglob("*.*"):
            self.client.upload_file(str(path), self.name, f"{prefix}/{path.relative_to(folder)}")

    def get(self, prefix, folder):
        for item in self.client.list_objects_v2(Bucket=self.name, Prefix=f"{prefix}/")["Contents"]:
            path = folder / item["Key"].removeprefix(f"{prefix}/")
            path.parent.mkdir(parents=True, exist_ok=True)
            self.client.download_file(self.name, item["Key"], str(path))
        return folder


@pytest.fixture
def bucket(endpoint, tmp_path, monkeypatch):
    """The user has an ordinary credentials file. Nothing is looked for anywhere else."""
    (tmp_path / "credentials").write_text("[default]\naws_access_key_id = a\naws_secret_access_key = b\n")
    settings = {
        "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "credentials",
        "AWS_CONFIG_FILE": tmp_path / "none",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_MAX_ATTEMPTS": 1,
        "NO_PROXY": "127.0.0.1",
        "FVCORE_CACHE": tmp_path / "cache",
    }
    for name in ("AWS_PROFILE", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(storage.g_pathmgr, "_path_handlers", {})
    for seed in range(2):
        write_scan(tmp_path / f"data/{seed}.h5", seed=seed)
    bucket = Bucket()
    bucket.put(tmp_path / "data", "data")
    return bucket


@pytest.mark.matrix
@pytest.mark.parametrize("handler", [[], ["PATH_HANDLERS=iopath.common.s3.S3PathHandler"]])
def test_a_run_resumes_from_an_empty_cache_and_ends_like_a_local_one(run, bucket, tmp_path, monkeypatch, handler):
    bucket.put(write_scan(tmp_path / "more/2.h5").parent, "data_2")  # Its name only starts like the folder's.
    bucket.client.put_object(Bucket=bucket.name, Key="data/", Body=b"")  # The web console marks folders so.
    bucket.client.put_object(Bucket=bucket.name, Key="lists/a.txt", Body=f"../data/0.h5\r\n{bucket}/data/1.h5".encode())
    words = [*TINY, *EVENTFUL, *handler, f"OUTPUT_DIR={bucket}/run", f"DATA.TRAIN={bucket}/data"]
    words += [f"DATA.TEST={bucket}/data/", f"DATA.VAL={bucket}/lists/a.txt", helpers.OVERLAP]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Eventful, "event", at_call(3, True))
        cli.main(words)
    assert outcome(bucket.get("run", tmp_path / "stopped"))["outcome"] == "suspended"
    shutil.rmtree(tmp_path / "cache")
    cli.main(words)

    (tmp_path / "a.txt").write_text("data/0.h5\ndata/1.h5")
    data = tmp_path / "data"
    local = run(*EVENTFUL, "DATA.TRAIN", data, "DATA.TEST", data, "DATA.VAL", tmp_path / "a.txt", helpers.OVERLAP)
    remote = bucket.get("run", tmp_path / "finished")
    assert_same_run(remote, local)
    assert "Resuming from" in (remote / "stdout.log").read_text()
    assert scores(remote) == scores(local)
    assert (helpers.reconstruction(remote, "1.h5") == helpers.reconstruction(local, "1.h5")).all()
    names = [{path.relative_to(folder) for path in folder.rglob("[!.]*")} for folder in (remote, local)]
    assert names[0] == {name for name in names[1] if ".recon" not in name.parts}
    assert isinstance(recon.load_model(f"{bucket}/run/checkpoints/best.pyth", model_name="my_lab.Eventful"), Eventful)


@pytest.mark.matrix
@pytest.mark.parametrize("failure", ["an error", "an empty answer"])
def test_a_failed_listing_is_no_fresh_start(refused, bucket, tmp_path, monkeypatch, failure):
    cli.main([*TINY, *EVENTFUL, f"OUTPUT_DIR={bucket}/run"])
    before = bucket.get("run", tmp_path / "before")
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setattr(s3.S3Store, "files_below", lambda *_: [] if failure == "an empty answer" else 1 / 0)
    assert f"{bucket}/run: " in refused(*EVENTFUL, f"OUTPUT_DIR={bucket}/run")
    after = bucket.get("run", tmp_path / "after")
    assert len({frozenset((p.name, p.read_bytes()) for p in f.rglob("*") if p.is_file()) for f in (before, after)}) == 1


def test_the_cache_tells_buckets_and_versions_apart(bucket, tmp_path):
    other = Bucket()
    other.put(write_scan(tmp_path / "other/0.h5", slices=5).parent, "data")
    assert [len(recon.read(f"{each}/data/0.h5").kspace) for each in (bucket, other)] == [2, 5]
    copy = storage.local(f"{bucket}/data/0.h5")
    fetched = copy.stat().st_mtime_ns
    assert storage.local(f"{bucket}/../../data/0.h5") == copy
    assert copy.stat().st_mtime_ns == fetched
    bucket.put(tmp_path / "other", "data")
    assert len(recon.read(f"{bucket}/data/0.h5").kspace) == 5


def test_a_config_and_a_sequence_may_lie_there(bucket, tmp_path):
    (tmp_path / "pulseq").mkdir()
    sequence = gradient_echo()
    sequence.write(tmp_path / "pulseq/a.dat", recorded(sequence, helpers.ifft(helpers.kspace(1))[0]))
    (tmp_path / "pulseq/a.yaml").write_text(f"DATA:\n  TEST: {bucket}/pulseq/a.dat\n  SEQ: {bucket}/pulseq/a.seq\n")
    bucket.put(tmp_path / "pulseq", "pulseq")
    cli.main(
        ["--cfg", f"{bucket}/pulseq/a.yaml", *TINY, *ZERO_FILLED, "DATA.STRICT=True", f"OUTPUT_DIR={tmp_path}/out"]
    )
    assert helpers.reconstruction(tmp_path / "out", "a.h5").shape == (1, 24, 32)


@pytest.mark.slow
def test_a_folder_of_over_a_thousand_files(bucket):
    for number in range(1001):
        bucket.client.put_object(Bucket=bucket.name, Key=f"many/{number}.h5", Body=b"")
    assert len(storage.listing(f"{bucket}/many")) == 1001


def test_earlier_results_are_kept_there_too(bucket, tmp_path):
    bucket.put(write(tmp_path / "maps/0.h5", maps=helpers.noise(2, 3, 24, 32)).parent, "maps")
    words = [*TINY, *ZERO_FILLED, f"OUTPUT_DIR={bucket}/run", f"DATA.TEST={bucket}/data/0.h5"]
    cli.main(words)
    first = bucket.get("run", tmp_path / "first")
    cli.main([*words, "MODEL.MODEL_NAME=cg_sense", f"DATA.MAPS={bucket}/maps"])
    second = bucket.get("run", tmp_path / "second")
    assert scores(second / "earlier_test_1") == scores(first) != scores(second)
    assert (helpers.reconstruction(second / "earlier_test_1", "0.h5") == helpers.reconstruction(first, "0.h5")).all()


def test_maps_among_the_scans_are_no_scans(bucket, tmp_path):
    bucket.put(write(tmp_path / "maps/0.h5", maps=helpers.noise(2, 3, 24, 32)).parent, "data/maps")
    cli.main([*TINY, *ZERO_FILLED, f"OUTPUT_DIR={tmp_path}/out", f"DATA.TEST={bucket}/data"])
    assert sorted(path.name for path in tmp_path.glob("out/test/*/reconstructions/**/*.h5")) == ["0.h5", "1.h5"]


def test_mistakes_take_one_line(refused, bucket, monkeypatch):
    assert f"{bucket}/none: no such file or folder" in refused(f"DATA.TRAIN={bucket}/none")
    assert "NoSuchBucket" in refused("OUTPUT_DIR=s3://no-such-bucket/run")
    monkeypatch.setenv("AWS_PROFILE", "nobody")
    assert "profile (nobody) could not be found" in refused(f"DATA.TRAIN={bucket}/data")


@pytest.fixture
def outage(monkeypatch):
    """While it holds anything, the client's endpoint is a port on which nobody listens."""
    is_on, store = [], s3.store
    dead = s3.S3Store(boto3.Session().client("s3", endpoint_url=f"http://127.0.0.1:{helpers.free_port()}"))
    monkeypatch.setattr(s3, "store", lambda *profile: dead if is_on else store(*profile))
    return is_on


@pytest.mark.matrix
@pytest.mark.parametrize("ends", [True, False])
def test_an_outage_ends_no_training(run, refused, bucket, outage, tmp_path, monkeypatch, ends):
    words, calls = [*EVENTFUL, "TEST.ENABLE=False", "DATA.VAL=[]"], itertools.count(1)
    actions = {4: lambda: outage.append(True), **({10: outage.clear} if ends else {})}
    with monkeypatch.context() as patch:
        patch.setattr(Eventful, "event", lambda _: actions.get(next(calls), bool)())
        if not ends:
            assert "the same command on this node sends it" in refused(*words, f"OUTPUT_DIR={bucket}/run")
            outage.clear()
        run(*words, f"OUTPUT_DIR={bucket}/run")
    remote = bucket.get("run", tmp_path / "remote")
    log = (remote / "stdout.log").read_text()
    assert "the next save tries again" in log
    assert "Resuming from" not in log
    assert outcome(remote)["outcome"] == "finished"
    assert soak.results(remote) == soak.results(run(*words))
    assert len(list(remote.glob("checkpoints/*"))) == 2


@pytest.mark.slow
def test_a_run_that_went_on_elsewhere_is_not_overwritten(run, refused, bucket, outage, tmp_path, monkeypatch):
    words, calls = [*EVENTFUL, "TEST.ENABLE=False", "DATA.VAL=[]", f"OUTPUT_DIR={bucket}/run"], itertools.count(1)
    with monkeypatch.context() as patch:
        patch.setattr(Eventful, "event", lambda _: next(calls) == 4 and outage.append(True))
        refused(*words)
    outage.clear()
    with monkeypatch.context() as patch:
        patch.setenv("FVCORE_CACHE", str(tmp_path / "other node"))
        run(*words, "SOLVER.MAX_EPOCH=6")
    run(*words, "SOLVER.MAX_EPOCH=6")
    assert "already" in (bucket.get("run", tmp_path / "remote") / "stdout.log").read_text().rpartition("process(es)")[2]
