"""`trainshed runtimes`"""

from enum import StrEnum
from typing import Annotated

import typer

app = typer.Typer(help="The programs that trainers run.", no_args_is_help=True)


class Runtime(StrEnum):
    CAFFE = "caffe"


@app.command()
def install(name: Annotated[Runtime, typer.Argument(metavar="NAME", help="Which runtime: caffe.")]) -> None:
    """Fetch a runtime now, so that the first job need not wait for it, and print where it is."""
    from trainshed.runtimes import caffe
    from trainshed.settings import Settings, load

    settings = load(Settings)
    match name:
        case Runtime.CAFFE:
            caffe.schema(settings)
            typer.echo(caffe.prefix(settings))
