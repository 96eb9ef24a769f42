"""`recon report`. SciPy, pdflatex and a Markdown parser are the oracles."""

import csv
import json
import shutil
from html.parser import HTMLParser

import helpers
import numpy as np
import pytest
import scipy.stats
from helpers import FIXTURES, TINY, ZERO_FILLED, oracle, write_scan
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image

from recon import cli
from recon.results.reporting import markup, statistics
from recon.results.reporting.comparison import Choices, compare
from recon.results.reporting.examples import example_of
from recon.results.reporting.runs import find_methods
from recon.results.reporting.tables import Cell, Table
from recon.results.reporting.view import View

HOSTILE = '<img src=x onerror="alert(1)">$\\x$'
NAMES = ["a_b 5% & c", "=1+1 [x]{y}#~^|`*z*", f"{HOSTILE} \\input{{x}} é中 --"]
VOLUMES = 14


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += f"{data}|"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two seeds of a network and two methods without weights, on seven people with two contrasts each."""
    folder = tmp_path_factory.mktemp("runs")
    for number in range(VOLUMES):
        data = helpers.kspace(3, 2, seed=2 * number)
        attributes = {"patient_id": f"Doe{number // 2}", "acquisition": f"T{number % 2 + 1}"}
        helpers.write(folder / f"data/{HOSTILE}p{number // 2}_{number}.h5", attributes, kspace=data)
    settings = {
        "rim_seed0": [*helpers.RIM, "RNG_SEED=0"],
        "rim_seed1": [*helpers.RIM, "RNG_SEED=1", "TEST.BATCH_SIZE=3"],
        "sense": ["MODEL.MODEL_NAME=cg_sense", "MODEL.ARGS.steps=3"],
        "plain": ZERO_FILLED,
    }
    shared = ["DATA.TEST", f"{folder}/data", "TEST.METRICS=hfen,my_lab.largest_error", "TEST.REGIONS=foreground"]
    for name, words in settings.items():
        cli.main(
            [*TINY, *shared, "MASK.CENTER_FRACTIONS=0.2", "SOLVER.MAX_EPOCH=1", *words, f"OUTPUT_DIR={folder}/{name}"]
        )
    return [folder / name for name in settings]


@pytest.fixture
def named(runs):
    return [f"{name.replace('=', '+')}={run}" for name, run in zip([NAMES[0], *NAMES], runs, strict=True)]


def table(tool, *words):
    tool("report", *words, "-o", "tables.csv")
    with open("tables.csv", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def by_volume(run, metric, region=None):
    content = helpers.scores(run)
    volumes = content["regions"][region]["volumes"] if region else content["volumes"]
    return np.array([volumes[f"{HOSTILE}p{n // 2}_{n}.h5"][metric] for n in range(VOLUMES)])


@pytest.mark.parametrize("words", [[], ["--unit=volume"], ["--person-pattern", r"p\d", "--all-pairs"]])
def test_the_statistics_are_scipys(tool, runs, words):
    rows = table(tool, *runs, *words)
    seeds = {"rim": runs[:2], "sense": runs[2:3], "plain": runs[3:]}
    assert list(dict.fromkeys(row["method"] for row in rows)) == [*seeds, "zero-filled"]
    assert {(row["contrast"], row["region"]) for row in rows} == {("", ""), ("T1", ""), ("T2", ""), ("", "foreground")}
    families = {}
    for row in (row for row in rows if row["method"] in seeds):
        chosen = {"": slice(None), "T1": slice(0, None, 2), "T2": slice(1, None, 2)}[row["contrast"]]
        scores = {m: np.array([by_volume(r, row["metric"], row["region"])[chosen] for r in seeds[m]]) for m in seeds}
        own = scores[row["method"]]
        assert float(row["mean"]) == pytest.approx(own.mean())
        assert float(row["sd_volumes"]) == pytest.approx(scipy.stats.tstd(own.mean(0)))
        assert (
            row["sd_seeds"] == "" if len(own) == 1 else float(row["sd_seeds"]) == pytest.approx(own.mean(1).std(ddof=1))
        )
        if row["reference"]:
            units = own.shape[1] if "--unit=volume" in words else VOLUMES // 2
            a, b = (scores[row[side]].mean(0).reshape(units, -1).mean(1) for side in ("method", "reference"))
            assert (row["unit"], int(row["units"])) == ("volume" if "--unit=volume" in words else "person", units)
            assert float(row["p"]) == pytest.approx(scipy.stats.wilcoxon(a, b).pvalue)
            low, high = scipy.stats.ttest_rel(a, b).confidence_interval()
            assert [float(row["difference"]), float(row["half_interval"])] == pytest.approx(
                [(low + high) / 2, (high - low) / 2]
            )
            families.setdefault((row["contrast"], row["region"], row["metric"]), []).append(row)
    for family in families.values():
        assert len(family) == (3 if "--all-pairs" in words else 2)
        assert [float(row["p_holm"]) for row in family] == statistics.holm([float(row["p"]) for row in family])
    assert len(families) == 3 * 5 + 3


@given(st.lists(st.floats(0, 1), min_size=1, max_size=6), st.floats(0.001, 0.999))
def test_holm_rejects_what_his_procedure_does(p_values, level):
    rejected = []
    for rank, p in enumerate(sorted(p_values)):
        if p * (len(p_values) - rank) > level:
            break
        rejected.append(p)
    adjusted = statistics.holm([*p_values, float("nan")])
    assert sorted(p for p, q in zip(p_values, adjusted, strict=False) if q <= level) == rejected


def test_the_best_is_marked_in_each_known_direction(tool, runs):
    rows = [row for row in table(tool, *runs) if not row["contrast"] and not row["region"]]
    for metric, best_of in {"psnr": max, "nmse": min, "hfen": min, "largest_error": None}.items():
        means = {row["method"]: float(row["mean"]) for row in rows if row["metric"] == metric}
        marked = {row["method"] for row in rows if row["metric"] == metric and row["best"] == "True"}
        assert marked == ({name for name in means if means[name] == best_of(means.values())} if best_of else set())
    assert int(rows[0]["parameters"]) > 0
    assert float(rows[0]["seconds_per_slice"]) > 0


def test_which_runs_are_seeds_of_one_method(runs, run, tmp_path):
    def names(*folders):
        return [(method.name, len(method.runs)) for method in find_methods(list(map(str, folders)))]

    shutil.copytree(runs[0], tmp_path / "other_code")
    assert names(runs[0], tmp_path / "other_code") == [("rim_seed0", 1), ("other_code", 1)]
    assert names(f"a={runs[2]}", f"a={runs[3]}", runs[0], runs[0]) == [("a", 2), ("rim_seed0", 1)]

    # A test alone does not hold the settings that its weights were trained under.
    faster = run(*helpers.RIM, "RNG_SEED=2", "SOLVER.BASE_LR=0.01", "SOLVER.MAX_EPOCH=1", "MASK.CENTER_FRACTIONS=0.2")
    tests = [
        run("TRAIN.ENABLE=False", "TEST.CHECKPOINT_FILE_PATH", source / "checkpoints/best.pyth", out=f"x_{number}")
        for number, source in enumerate([*runs[:2], faster])
    ]
    assert names(*tests) == [("x", 2), ("x_2", 1)]


def test_a_folder_gets_every_format_and_names_stay_text(tool, named, tmp_path):
    printed = tool("report", *named, "-o", "paper")
    files = ["report.html", "tables.csv", "tables.tex", "tables.md", "figure_data_4x.pdf", "figure_data_4x.png"]
    assert printed.split() == [f"paper/{name}" for name in files]
    assert not any(b"Doe" in (tmp_path / "paper" / name).read_bytes() for name in files[1:4])

    page = Page((tmp_path / "paper/report.html").read_text())
    images = [attributes for tag, attributes in page.tags if tag == "img"]
    assert len(images) == 3
    assert all(x.keys() == {"alt", "src"} and x["src"].startswith("data:") for x in images)
    assert "script" not in dict(page.tags)
    assert "Warning" not in page.text
    rendered = Page(MarkdownIt("commonmark").enable("table").render((tmp_path / "paper/tables.md").read_text()))
    assert {tag for tag, _ in rendered.tags} == {"h2", "table", "thead", "tbody", "tr", "th", "td", "strong", "p"}
    for text in (page.text, rendered.text):
        assert all(f"|{name.replace('=', '+')}|" in text for name in NAMES)
        assert all(word in text for word in ("HFEN ↓", "largest_error", "The unit is the person", "within foreground"))
    with (tmp_path / "paper/tables.csv").open(encoding="utf-8") as file:
        assert "'+1+1 [x]{y}#~^|`*z*" in {row["method"] for row in csv.DictReader(file)}
    text = oracle("pdftotext", "paper/figure_data_4x.pdf", "-", cwd=tmp_path)
    assert NAMES[0] in text
    assert text.count("target\n") == 1
    assert "of this slice alone" in " ".join(text.split())


@pytest.mark.parametrize("paper", [None, r"\documentclass{article}\begin{document}\input{tables}AFTER\end{document}"])
def test_the_latex_compiles_alone_and_inside_a_paper(tool, named, tmp_path, paper):
    tool("report", *named, "-o", "tables.tex")
    (tmp_path / "paper.tex").write_text(paper or "")
    name = "paper" if paper else "tables"
    oracle("pdflatex", "-halt-on-error", "-interaction=batchmode", "-no-shell-escape", name, cwd=tmp_path)
    text = oracle("pdftotext", "-layout", f"{name}.pdf", "-", cwd=tmp_path)
    assert "b 5% & c" in text
    assert "input{x}" in text
    assert ("AFTER" in text) == bool(paper)


def test_latex_takes_any_character_at_the_start_of_a_row(tmp_path):
    rows = [[Cell(chr(code) + "x", is_best=code % 2 == 0)] for code in [*range(0x180), 0x4E2D, 0xDC80, 0x1F600]]
    (tmp_path / "t.tex").write_text(markup.latex([[Table("t", "c", ["h"], rows[n::12])] for n in range(12)]))
    oracle("pdflatex", "-halt-on-error", "-interaction=batchmode", "-no-shell-escape", "t", cwd=tmp_path)
    assert "Missing character" not in (tmp_path / "t.log").read_text(errors="replace")


def test_the_figure_shows_the_chosen_slice_on_one_scale(runs):
    name = f"{HOSTILE}p1_3.h5"
    report = compare("data_4x", find_methods(list(map(str, runs))), Choices())
    example = example_of(report, name.removesuffix(".h5"), 2, View(inset=(10, 30, 8)))
    shown = [axes.images[0] for axes in example.figure.axes if axes.images]
    grey = [image for image in shown if image.get_cmap().name == "gray"]
    errors = [image for image in shown if image not in grey]
    assert len(grey) == 2 * 5
    assert len({x.get_clim() for x in grey}) == len({x.get_clim() for x in errors}) == 1

    target = helpers.rss(helpers.kspace(3, 2, seed=6))
    images = [helpers.read(run / "test/data_4x/reconstructions" / name) for run in (runs[0], *runs[2:])]
    for error, image, inset in zip(errors, images, grey[5::2], strict=True):
        assert np.allclose(error.get_array(), abs(image - target)[2] / target.max(), atol=5e-4)
        assert (error.get_array() > error.get_clim()[1]).mean() <= 2e-3
        assert np.allclose(inset.get_array(), image[2, 6:14, 24:32] / target.max(), atol=1e-5)
    with (runs[0] / "test/data_4x/slices.csv").open() as file:
        row = next(row for row in csv.DictReader(file) if (row["volume"], row["slice"]) == (name, "2"))
    found = example.slices.scores_of(example.slices.methods[0])
    assert found == pytest.approx({metric: float(row[metric]) for metric in found}, abs=2e-3)


def test_bright_fat_does_not_darken_the_brain(run, tmp_path):
    radius = np.hypot(*np.mgrid[-24:24, -24:24])
    head = np.where(radius < 17, 0.15, radius < 20) + 0.002 * helpers.noise(1, 2, 48, 48)
    out = run(*ZERO_FILLED, "DATA.TEST", write_scan(tmp_path / "a.h5", helpers.fft(head).astype("c8")))
    example = example_of(compare("a_4x", find_methods([str(out)]), Choices()), "median", None, View())
    assert 0.4 < example.slices.target.frames[0, 24, 24] / example.view.white < 0.6


def test_dark_lungs_do_not_bleach_the_heart(run, tmp_path):
    radius = np.hypot(*np.mgrid[-24:24, -24:24])
    chest = np.where(radius < 6, 1, 0.2 * (radius < 20)) + 0.002 * helpers.noise(1, 2, 48, 48)
    out = run(*ZERO_FILLED, "DATA.TEST", write_scan(tmp_path / "a.h5", helpers.fft(chest).astype("c8")))
    example = example_of(compare("a_4x", find_methods([str(out)]), Choices()), "median", None, View())
    assert example.view.white > 0.95


def test_cine_gets_a_profile_and_an_animation(run, tool, tmp_path):
    out = run(*ZERO_FILLED, "SIMULATED.KIND=cine", "SIMULATED.FRAMES=5")
    example = example_of(
        compare("simulated_4x", find_methods([str(out)]), Choices()), "worst", 0, View(inset=(9, 14, 6))
    )
    profile = example.figure.axes[2].images[0].get_array()
    assert np.array_equal(profile, example.slices.target.frames[:, :, 14])
    assert profile.shape == (5, 32)
    tool("report", out, "-o", "a.gif", "-o", "report.html")
    with Image.open("a.gif") as gif:
        assert gif.n_frames == 5
    assert "data:image/gif" in (tmp_path / "report.html").read_text()


def test_a_set_without_targets_has_a_figure_and_no_table(run, tool, tmp_path):
    scan = helpers.write(tmp_path / "a.h5", kspace=helpers.kspace() * helpers.line_mask(32))
    tool("report", run(*ZERO_FILLED, "DATA.TEST", scan), "-o", "paper")
    assert "has no targets" in (tmp_path / "paper/report.html").read_text()
    assert (tmp_path / "paper/figure_a_acquired.pdf").exists()


def test_an_unfair_comparison_is_said_in_every_format(runs, run, tool, tmp_path):
    other = run(*ZERO_FILLED, "DATA.TEST", runs[0].parent / "data", "MASK.TYPE=magic", "TEST.MAX_VOLUMES=0")
    printed = tool("report", runs[0], other, *(f"-oa.{suffix}" for suffix in ("html", "csv", "tex", "md")))
    assert "warning: data_4x: out and rim_seed0 had other masks" in printed
    assert all("had other masks" in path.read_text() for path in tmp_path.glob("a.*"))


def test_a_run_of_the_first_release_is_compared_without_a_figure(run, tool, tmp_path):
    out = run(*ZERO_FILLED)
    for path in [*out.glob("test/*/details.json"), *out.glob("test/*/previews/*.npy")]:
        path.unlink()
    tool("report", out, FIXTURES / "fine_tuned_1")
    assert "test one of them again" in (tmp_path / "report.html").read_text()
    assert "test one of them again" in tool("report", out, "-o", "a.pdf", fails=True)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--baseline=sence", "did you mean sense"),
        ("--set=data_8x", "did you mean data_4x"),
        ("--volume=nothing", "has no volume nothing"),
        ("--slice=3", "slices 0 to 2"),
        ("--frame=1", "no frame 1"),
        ("--inset 3 40 4", "within the 24 rows and 32 columns"),
        ("--person-pattern=Q", "finds nothing"),
        ("-o a.gif", "no animation"),
        ("-o a.docx", "must end in"),
        (".", "not the OUTPUT_DIR"),
    ],
)
def test_a_wrong_choice_is_refused_and_writes_nothing(tool, runs, tmp_path, words, expected):
    assert expected in tool("report", *runs[2:], "-o", "a.csv", "-o", "a.png", *words.split(), fails=True)
    assert not list(tmp_path.iterdir())


def test_a_name_in_the_scores_leads_to_no_file_outside_the_run(run, tool, tmp_path):
    folder = run(*ZERO_FILLED, "TEST.MAX_VOLUMES=1") / "test/simulated_4x"
    for path in folder.glob("*/test_0000.*"):
        shutil.copy(path, tmp_path / f"secret{path.suffix}")
    content = (folder / "scores.json").read_text().replace('"test_0000.h5"', json.dumps(f"{tmp_path}/secret.h5"))
    (folder / "scores.json").write_text(content)
    tool("report", tmp_path / "out")
    assert "<img" not in (tmp_path / "report.html").read_text()
