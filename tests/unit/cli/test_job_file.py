import json
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.cli.job_file import assignments, reader, syntax
from trainshed.cli.job_file.values import to_json
from trainshed.domain.errors import FieldError, TrainshedError
from trainshed.schemas.jobs import RetryRequest
from trainshed.schemas.users import UserPatch

SOLVER = """\
solver:
  spec:
    trainer: command
    command: [python, train.py]
"""


@pytest.fixture
def read(tmp_path):
    def read(content, *params):
        (tmp_path / "job.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return reader.read(tmp_path, params=params)

    return read


@pytest.fixture
def refusal(read, tmp_path):
    def refusal(content):
        with pytest.raises(TrainshedError) as raised:
            read(content)
        assert str(tmp_path / "job.yaml") in raised.value.message
        assert "\n" not in raised.value.message
        return raised.value.message

    return refusal


def test_the_digits_example_reads_as_its_request():
    folder = Path(__file__).parents[3] / "examples/digits"
    job_file = reader.read(folder)
    assert job_file.request["params"]["learning_rate"] == 0.003
    assert job_file.request["solver"]["spec"]["params_as_flags"] is True
    assert job_file.local_paths == {("solver", "spec", "code_datafile_id"): folder}


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("1e-3", 0.001),
        ("-7.5E-05", -7.5e-05),
        (".5", 0.5),
        ("0.10", 0.1),
        ("+3", 3),
        ("0", 0),
        ("0x1F", 31),
        ("True", True),
        ("false", False),
        ("null", None),
        ("none", "none"),
        ("y", "y"),
        ("1:30", "1:30"),
        ("2024-01-02", "2024-01-02"),
        ("1.2.3", "1.2.3"),
        ("'no'", "no"),
        ('"010"', "010"),
        ("!!str 3.10", "3.10"),
        ("a b; $(id)", "a b; $(id)"),
        ("[1e2, {on: 1}]", [100.0, {"on": 1}]),
    ],
)
def test_a_param_has_the_type_that_its_spelling_shows(read, typed, value):
    found = read(f"{SOLVER}params:\n  x: {typed}\n").request["params"]["x"]
    assert (found, type(found)) == (value, type(value))
    assert repr(read(SOLVER, f"x={typed}").request["params"]["x"]) == repr(value)


@pytest.mark.parametrize(
    "typed", ["no", "On", "YES", "None", "010", "1_000", "0,001", ".inf", ".nan", "1e999"]
)
def test_an_ambiguous_param_is_refused_with_both_ways_to_write_it(refusal, typed):
    message = refusal(f"{SOLVER}params:\n  x: {typed}\n")
    assert f"line 6: params.x: {typed} is ambiguous; write " in message
    assert f'"{typed}" for text' in message


@pytest.mark.parametrize("typed", ["3.10", "010", "no", "true", "1e-3", "1:30", "2024-01-02", "null", "~"])
def test_arguments_variables_and_tags_keep_their_text(read, typed):
    spec = f"{{trainer: command, command: [echo, {typed}], env: {{ON: {typed}}}}}"
    request = read(f"solver: {{spec: {spec}}}\ntags: [{typed}]\n").request
    assert request["solver"]["spec"]["command"] == ["echo", typed]
    assert request["solver"]["spec"]["env"] == {"ON": typed}
    assert request["tags"] == [typed]


def test_typed_fields_get_their_own_type(read):
    text = f"{SOLVER}    params_as_flags: no\nname: 1.10\npriority: 010\nresources: {{cpus: 5e-1}}\n"
    request = read(text + "visibility: null\n").request
    assert request["solver"]["spec"]["params_as_flags"] is False
    assert (request["name"], request["priority"], request["resources"]) == ("1.10", 10, {"cpus": 0.5})
    assert request["visibility"] is None


@pytest.mark.parametrize(
    "save",
    [
        pytest.param(lambda text: "\ufeff" + text, id="byte order mark"),
        pytest.param(lambda text: text.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(lambda text: text.replace("\n", "\n\n").rstrip(), id="blank lines, no final newline"),
        pytest.param(lambda text: text.replace(": ", ":\t").replace("3\n", "3\t# why\n"), id="tabs between"),
        pytest.param(lambda text: f"---\n{text}---\n", id="document markers"),
        pytest.param(lambda text: textwrap.indent(text, "  "), id="all indented"),
    ],
)
def test_the_way_a_file_was_saved_changes_nothing(read, save):
    clean = f"{SOLVER}name: größe\nparams:\n  lr: 1e-3\n  script: one\n  end: 3\n"
    assert read(save(clean)).request == read(clean).request


def test_anchors_and_merges_are_expanded(read):
    text = f"{SOLVER}  params: &defaults {{lr: 0.1, epochs: 2}}\nparams:\n  lr: 0.5\n  <<: *defaults\n"
    assert read(text).request["params"] == {"lr": 0.5, "epochs": 2}


@pytest.mark.parametrize(
    ("addition", "expected"),
    [
        ("name: a\nname: b", "line 6: 'name' is already set on line 5"),
        ("params:\n\tlr: 1", "line 6: this line is indented with a tab"),
        ("params:\n\u00a0\u00a0lr: 1", "line 6: '\\xa0\\xa0lr' has U+00A0 where YAML needs a plain space"),
        ("name: \u201ca\u201d", "needs a plain quote"),
        ("params: {lr: \u22120.5}", "needs a plain hyphen"),
        ("params: {lr:0.1}", "line 5: params.lr:0.1 has no value"),
        ("params: {lr: 0,001}", "line 5: params.001 has no value"),
        ("params:\nlr: 1", "line 5: params has no value"),
        ("params:\n  lr:0.1", "line 5: params: must hold `name: value` lines"),
        ("tags: [{{lr}}]", "line 5: YAML reads braces as a mapping; put an argument that holds {{name}} in"),
        ("tags: [--lr={{lr}}]", "holds {{name}} in quotes"),
        ("tags:\n  - a\n    - b", "line 6: 'a - b' runs over several lines; line up"),
        ("tags: [a\n  b]", "add the missing comma"),
        ("tags:\n  - note: b", "line 6: tags[0]: must be text"),
        ("tags: [*.txt]", "line 5: "),
        ("tags: &loop [*loop]", "line 5: *loop names no earlier anchor"),
        ("tags: ['a'\nname: b", "that starts on line 5"),
        ("tags: a", "line 5: tags: must be a list"),
        ('name: "\\d"', "single quotes"),
        ("name: a\x1b", "line 5: remove the control character U+001B"),
        ("name: !!python/object/apply:os.getcwd []", "means nothing here"),
        ("---\nname: b", "line 6: a second YAML document"),
        ("parms: {lr: 1}", "line 5: parms: unknown field; did you mean `params`?"),
        ("requirements: [numpy]", "line 5: requirements: does not belong here"),
        ("    env: {1X: a}", "line 5: solver.spec.env.1X: "),
        ("    code_datafile_id: absent", "line 5: solver.spec.code_datafile_id: "),
        ("    code_datafile_id: ''", "must name a file or folder"),
        ("priority: high", "line 5: priority: "),
        ("solver_id: x", "give either `solver_id` or `solver`"),
        ("dataset: {format: lines}", "line 5: dataset.splits: is required"),
        ("dataset: {format: files, splits: {a: {datafile_ids: [.]}}}\ndataset_id: x", "line 6: dataset_id: "),
    ],
)
def test_a_mistake_is_named_with_its_line_and_cause(refusal, addition, expected):
    assert expected in refusal(f"{SOLVER}{addition}\n")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("# nothing\n", "line 1: the file is empty"),
        (f"```yaml\n{SOLVER}```\n", "remove the Markdown fence"),
        ("- a\n", "made of `field: value` lines"),
        (SOLVER.replace("command\n", "comand\n"), "line 3: solver.spec.trainer: must be command or "),
        (SOLVER.replace("train.py", "'{{lr}}'"), "params.lr: the command uses {{lr}}"),
        (SOLVER.replace("python", "''"), "line 4: solver.spec.command: the first item"),
        (f"{SOLVER}name: größe".encode("cp1252"), "line 5: this is not UTF-8"),
        (SOLVER.encode("utf-16"), "line 1: this is not UTF-8"),
    ],
)
def test_a_file_that_is_no_usable_request_is_refused(refusal, content, expected):
    assert expected in refusal(content)


def test_several_mistakes_are_told_at_once(refusal):
    message = refusal(f"{SOLVER}priority: high\ntags: a\n")
    assert "line 5: priority" in message
    assert "line 6: tags" in message


def test_files_past_the_limits_are_refused(refusal):
    def chain(length, width):
        links = (f"  a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * width)}]\n" for n in range(length))
        return f"{SOLVER}params:\n  a0: &a0 x\n{''.join(links)}"

    assert "aliases expanded, the file is larger" in refusal(chain(20, 9))
    assert "levels deep" in refusal(chain(900, 1))
    assert "levels deep" in refusal("a: " + "[" * 100)
    assert "line 1: " in refusal("a: " + "[" * 500_000)
    assert "too large" in refusal("#" * (reader.MAX_BYTES + 1))


def test_a_folder_without_a_job_file_is_refused(tmp_path):
    with pytest.raises(TrainshedError, match=r"Cannot read .*job\.yaml: No such file"):
        reader.read(tmp_path)


def test_an_empty_file_is_refused(refusal, tmp_path):
    (tmp_path / "train.py").touch()
    assert "train.py is empty" in refusal(f"{SOLVER}    code_datafile_id: train.py\n")


def test_paths_start_at_the_job_files_folder_and_may_be_long(read, tmp_path):
    long_name = "d" * 100
    (tmp_path / long_name).write_text("data")
    (tmp_path / "2024").mkdir()
    text = f"{SOLVER}dataset:\n  format: files\n  splits:\n    train: {{datafile_ids: [{long_name}, 2024]}}\n"
    assert list(read(text).local_paths.values()) == [tmp_path / long_name, tmp_path / "2024"]


def test_a_field_that_the_server_refuses_is_traced_to_its_line(read):
    job_file = read(f"{SOLVER}params:\n  a: 1\n  b: 2\n")
    assert "line 7: params.b: wrong" in job_file.refused([FieldError("params.b", "wrong")]).message
    assert "line 4: solver.spec.command" in job_file.refused([FieldError("spec.command", "wrong")]).message


def test_a_job_file_takes_every_field_of_a_request(read, tmp_path):
    (tmp_path / "weights").write_text("w")
    job_file = read(f"""{SOLVER}    python: 3.10
    secrets: [HF_TOKEN]
    predict_command: [python, 1.10]
nodes: 2
resources: {{cpus: 0.5, memory_mb: 512, gpus: 1}}
timeout_seconds: 1e3
max_retries: 2
init: {{datafile_id: weights}}
allow_secrets: [HF_TOKEN]
webhook: {{url: "https://example.com/hook?a=1", secret: 0123}}
dataset:
  format: images
  images: {{width: 28, height: 28, color: false, skip_broken: true}}
  splits:
    train: {{url: s3://bucket/train}}
    test: {{datafile_ids: [df_0123456789abcdef0123]}}
""")
    request = job_file.request
    assert job_file.local_paths == {("init", "datafile_id"): tmp_path / "weights"}
    assert request["solver"]["spec"]["python"] == "3.10"
    assert request["solver"]["spec"]["predict_command"] == ["python", "1.10"]
    assert (request["nodes"], request["timeout_seconds"], request["max_retries"]) == (2, 1000, 2)
    assert request["resources"] == {"cpus": 0.5, "memory_mb": 512, "gpus": 1}
    assert request["webhook"] == {"url": "https://example.com/hook?a=1", "secret": "0123"}
    assert request["dataset"]["images"] == {"width": 28, "height": 28, "color": False, "skip_broken": True}
    assert request["dataset"]["splits"] == {
        "train": {"url": "s3://bucket/train"},
        "test": {"datafile_ids": ["df_0123456789abcdef0123"]},
    }


@pytest.mark.parametrize(
    ("trainer", "field"),
    [("lda", "dictionary_datafile_id"), ("caffe", "solver_datafile_id")],
)
def test_each_trainers_datafiles_are_local_paths(read, tmp_path, trainer, field):
    job_file = read(f"solver: {{spec: {{trainer: {trainer}, {field}: job.yaml}}}}\ndataset_id: ds_1\n")
    assert job_file.local_paths == {("solver", "spec", field): tmp_path / "job.yaml"}


SWEEP = f"""{SOLVER}algorithm: random
max_trials: 3
space:
  lr: {{type: loguniform, low: 1e-4, high: 0.1}}
  depth: {{type: choice, values: [1, "2", true, adam], when: {{wide: [false]}}}}
job:
  tags: [1.10]
  params: {{epochs: 2}}
"""


def test_a_sweeps_choices_and_conditions_are_read_as_params_are(read):
    job_file = read(SWEEP, "seed=7")
    assert job_file.kind == "sweep"
    assert json.dumps(job_file.request["space"], sort_keys=True) == json.dumps(
        {
            "depth": {"type": "choice", "values": [1, "2", True, "adam"], "when": {"wide": [False]}},
            "lr": {"high": 0.1, "low": 0.0001, "type": "loguniform"},
        }
    )
    assert job_file.request["job"] == {"tags": ["1.10"], "params": {"epochs": 2, "seed": 7}}


@pytest.mark.parametrize(
    ("right", "wrong", "expected"),
    [
        ("adam", "no", "line 9: space.depth.values[3]: no is ambiguous"),
        ("loguniform", "log", "line 8: space.lr.type: must be uniform or loguniform or int or choice"),
        ("low: 1e-4", "low: tiny", "line 8: space.lr.low: "),
        ("max_trials", "nodes", "line 6: nodes: in a sweep, this goes under `job`"),
        ("algorithm: random", "name: x", "algorithm: is required"),
    ],
)
def test_a_mistake_in_a_sweep_is_named_with_its_line(refusal, right, wrong, expected):
    assert expected in refusal(SWEEP.replace(right, wrong))


def test_a_param_from_the_command_replaces_the_files_and_is_never_cut_short(read):
    text = SOLVER.replace("train.py", "'{{new}}'") + "params: {lr: 1, kept: 2}\n"
    params = read(text, "lr=5", "new=a #b: c=d", "glob=*.txt").request["params"]
    assert params == {"lr": 5, "kept": 2, "new": "a #b: c=d", "glob": "*.txt"}


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("seed", "'seed' is not NAME=VALUE"),
        ("seed=", "seed= has no value"),
        ("seed=0,5", "params.seed: 0,5 is ambiguous"),
        ("seed=\u22121", "needs a plain hyphen"),
        ("seed=[1", "params.seed: "),
        ("lr=1", "the sweep chooses this one"),
        ("opt.beta=1", "a param is replaced whole"),
    ],
)
def test_a_param_from_the_command_that_could_be_misread_is_refused(read, typed, expected):
    with pytest.raises(TrainshedError) as raised:
        read(SWEEP.replace("epochs: 2", "opt: {beta: 0}"), typed)
    assert expected in raised.value.message


def test_a_refused_param_from_the_command_is_not_blamed_on_a_line(read):
    job_file = read(f"{SOLVER}params: {{a: 1}}\n", "a=2")
    assert "job.yaml, --param: params.a: wrong" in job_file.refused([FieldError("params.a", "wrong")]).message


def test_changing_part_of_a_field_keeps_the_rest():
    current = UserPatch(limits={"cpus": 4, "gpus": 1})
    limits = assignments.changes(UserPatch, ["limits.gpus=null", "limits.memory_mb=9"], current)["limits"]
    assert {name: value for name, value in limits.items() if value is not None} == {"cpus": 4, "memory_mb": 9}
    with pytest.raises(TrainshedError, match=r"limits\.cpu: unknown field; did you mean `cpus`"):
        assignments.changes(UserPatch, ["limits.cpu=1"], current)


TEXT = st.text(st.characters(codec="utf-8", exclude_categories=["Cc", "Cn", "Zl", "Zp"]), max_size=8)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, database=None)
@given(JSON)
def test_params_written_as_json_are_read_back_unchanged(value):
    text = json.dumps({"params": {"x": value}}, ensure_ascii=False)
    assert json.dumps(to_json(syntax.parse(text)), ensure_ascii=False) == text


def test_a_retry_cannot_set_part_of_a_param():
    with pytest.raises(TrainshedError, match="replaced whole"):
        assignments.changes(RetryRequest, ["params.opt.lr=0.01"], RetryRequest(params={"opt": {"lr": 0.1}}))
