"""The adapter: checks an LDA recipe and turns it into a plan."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from trainshed.domain.datasets import LINES_FILE, TRAIN_SPLIT, DatasetFacts, DatasetFormat
from trainshed.domain.errors import InvalidInput, JobFailure
from trainshed.domain.resources import Ability
from trainshed.trainers.lda.output import LdaReader
from trainshed.trainers.lda.params import FILTERS, LdaParams, read_params
from trainshed.trainers.lda.programs import word_lists
from trainshed.trainers.lda.programs.task import (
    DICTIONARY_FILE,
    STATE_FILE,
    TASK_FILE,
    Prediction,
    Training,
    require_room,
)
from trainshed.trainers.lda.spec import LdaSpec
from trainshed.trainers.protocol import (
    PREDICTION_INPUT,
    PREDICTION_RESULTS,
    PinnedRuntime,
    Plan,
    Recipe,
    Site,
    Step,
)

MAX_DICTIONARY_BYTES = 16 * 1024 * 1024

_PROGRAMS = Path(__file__).resolve().with_name("programs")
_DICTIONARY_FIELD = "dictionary_datafile_id"


class LdaTrainer:
    needs = frozenset({Ability.LDA})
    model_file: str | None = None

    def datafiles(self, spec: LdaSpec) -> Mapping[str, str]:
        return {_DICTIONARY_FIELD: spec.dictionary_datafile_id} if spec.dictionary_datafile_id else {}

    def check_solver(self, recipe: Recipe[LdaSpec]) -> None:
        read_params(recipe.params)
        _own_words(recipe)

    def check_job(self, recipe: Recipe[LdaSpec]) -> None:
        _checked(recipe)

    def plan(self, recipe: Recipe[LdaSpec], site: Site) -> Plan:
        paths, gang = site.paths, site.gang
        params, dataset, words = _checked(recipe)
        if site.init and not {STATE_FILE, DICTIONARY_FILE} <= set(site.init):
            raise JobFailure(
                "bad_init",
                f"`init` must be the model of an lda job, with its {STATE_FILE} and {DICTIONARY_FILE}. "
                "gensim's own files are pickles, which this service never opens.",
            )
        task = Training(
            train=str(paths.data / TRAIN_SPLIT / LINES_FILE),
            test=dataset.test_split and str(paths.data / dataset.test_split / LINES_FILE),
            corpus_format=recipe.spec.corpus_format,
            pretokenized=recipe.spec.pretokenized,
            words=words,
            filters=params.model_dump(include=set(FILTERS)),
            options=params.model_dump(exclude=set(FILTERS)),
            chosen=sorted(recipe.params),
            init=str(paths.init) if site.init else None,
            scratch=str(paths.scratch),
            checkpoint=str(paths.checkpoint),
            model=str(paths.model),
            rank=gang.rank,
            nodes=gang.nodes,
            leader=gang.leader,
            port=gang.port,
        )
        return _plan(site, task, "train", "training")

    def check_prediction(self, recipe: Recipe[LdaSpec]) -> None:
        """Every topic model can predict."""

    def plan_prediction(self, recipe: Recipe[LdaSpec], site: Site, top_k: int) -> Plan:
        task = Prediction(
            model=str(site.paths.init),
            inputs=str(site.paths.data / PREDICTION_INPUT),
            results=str(site.paths.output / PREDICTION_RESULTS),
            corpus_format=recipe.spec.corpus_format,
            has_vocabulary=recipe.spec.dictionary_datafile_id is not None,
            pretokenized=recipe.spec.pretokenized,
            options=read_params(recipe.params).model_dump(include={"iterations", "gamma_threshold", "dtype"}),
            top_k=top_k,
        )
        return _plan(site, task, "predict", "predicting")


def _plan(site: Site, task: Training | Prediction, program: str, phase: str) -> Plan:
    return Plan(
        runtime=PinnedRuntime("lda"),
        steps=[Step(["python", "-B", "-s", "-m", f"{_PROGRAMS.name}.{program}"], phase)],
        reader=LdaReader(),
        files={site.paths.code / TASK_FILE: json.dumps(asdict(task))},
        readable=[_PROGRAMS],
        renames_checkpoints=True,
        # The E-step multiplies small matrices, where more threads only spin.
        env={"PYTHONPATH": str(_PROGRAMS.parent), "OPENBLAS_NUM_THREADS": "1"},
    )


def _checked(recipe: Recipe[LdaSpec]) -> tuple[LdaParams, DatasetFacts, list[str] | None]:
    params, dataset, words = read_params(recipe.params), recipe.dataset, _own_words(recipe)
    if isinstance(params.alpha, list) and len(params.alpha) != params.num_topics:
        raise InvalidInput("params.alpha", f"has {len(params.alpha)} numbers for {params.num_topics} topics")
    if dataset is None or dataset.format is not DatasetFormat.LINES:
        raise InvalidInput("dataset_id", "the lda trainer needs a `lines` dataset, of text or of word counts")
    if dataset.multiline:
        raise InvalidInput("dataset_id", "the lda trainer reads a document a line; leave out lines.multiline")
    if TRAIN_SPLIT not in dataset.splits:
        raise InvalidInput("dataset_id", f"the dataset has no split named `{TRAIN_SPLIT}` to learn from")
    builds_dictionary = words is None and recipe.spec.corpus_format == "text"
    if not builds_dictionary and (unused := next((name for name in FILTERS if name in recipe.params), None)):
        raise InvalidInput(
            f"params.{unused}",
            "filters only a dictionary that the job builds from text; your words are used as they are",
        )
    if words is not None:
        try:
            require_room(params.num_topics, len(words))
        except ValueError as error:
            raise InvalidInput("params.num_topics", str(error)) from None
    return params, dataset, words


def _own_words(recipe: Recipe[LdaSpec]) -> list[str] | None:
    if recipe.spec.dictionary_datafile_id is None:
        return None
    try:
        text = recipe.sources.datafile_text(_DICTIONARY_FIELD, MAX_DICTIONARY_BYTES)
        return word_lists.parse(text, names_ids=recipe.spec.corpus_format != "text")
    except (InvalidInput, ValueError) as error:
        cause = error.cause if isinstance(error, InvalidInput) else error
        raise InvalidInput(
            f"spec.{_DICTIONARY_FIELD}",
            f"{cause}. A dictionary has a word a line, or comes from `Dictionary.save_as_text`, not `save`",
        ) from None
