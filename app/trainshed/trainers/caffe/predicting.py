"""Plans a prediction with a trained model."""

import re
from collections.abc import Sequence

from trainshed.domain.errors import InvalidInput
from trainshed.trainers.caffe import deploy, layers, output, program_steps, prototxt
from trainshed.trainers.caffe.definition import read_definition
from trainshed.trainers.caffe.deploy import Deploy
from trainshed.trainers.caffe.programs.task import DEPLOY_FILE, PREDICTED, TASK_FILE, Question, Shape
from trainshed.trainers.caffe.prototxt import Proto
from trainshed.trainers.caffe.spec import CaffeSpec
from trainshed.trainers.caffe.training import join
from trainshed.trainers.protocol import (
    PREDICTION_INPUT,
    PREDICTION_RESULTS,
    CaffeRuntime,
    Plan,
    Point,
    Progress,
    Recipe,
    Site,
    Step,
)

_PREDICTED = re.compile(rf"{PREDICTED}(\d+) of (\d+)")


def predictor(recipe: Recipe[CaffeSpec]) -> tuple[Deploy, Proto]:
    """The deploy net, and the data layer that its input stands in for."""
    definition = read_definition(recipe)
    net = join(definition, recipe.dataset).last_measured
    if net.data_layer is None:
        raise InvalidInput("training_job_id", "its net has no data layer, so it takes no input")
    return definition.deploy or deploy.derived(net, definition.train), net.data_layer


def plan(recipe: Recipe[CaffeSpec], site: Site, top_k: int) -> Plan:
    deployed, layer = predictor(recipe)
    paths, summary = site.paths, recipe.dataset and recipe.dataset.summary
    assert summary, "the model was trained on it"
    transform = layer.transform_param
    question = Question(
        inputs=str(paths.data / PREDICTION_INPUT),
        model=str(paths.init),
        results=str(paths.output / PREDICTION_RESULTS),
        shape=_shape(layer),
        only_grey=summary.image_shape is not None and not summary.image_shape.color,
        array=deployed.message.layer[0].top[0] if layer.type == "HDF5Data" else None,
        mean_file=transform.mean_file or None,
        mean_values=list(transform.mean_value),
        crop=transform.crop_size,
        scale=transform.scale,
        any_batch_size=not any(map(layers.depends_on_batch_size, deployed.message.layer)),
        answer=deployed.answer,
        labels=list(summary.labels),
        top_k=top_k,
        gpus=site.gpus,
    )
    return Plan(
        runtime=CaffeRuntime(),
        steps=[Step(program_steps.argv("predict"), phase="predicting")],
        reader=_PredictionReader(),
        files={
            paths.code / DEPLOY_FILE: prototxt.write(deployed.message),
            paths.code / TASK_FILE: question.to_json(),
        },
        readable=[program_steps.FOLDER],
        # Only warnings and worse: setting a net up takes Caffe hundreds of lines.
        env={**program_steps.ENV, "GLOG_minloglevel": "1"},
    )


def _shape(layer: Proto) -> Shape | None:
    if layer.type != "ImageData":
        return None
    options = layer.image_data_param
    return Shape(3 if options.is_color else 1, options.new_height, options.new_width)


class _PredictionReader(output.ProgramReader):
    def read(self, lines: str) -> Sequence[Point]:
        for line in lines.split("\n"):
            if found := _PREDICTED.fullmatch(line):
                self.progress = Progress(int(found[1]), int(found[2]))
            else:
                self.read_trouble(line)
        return ()
