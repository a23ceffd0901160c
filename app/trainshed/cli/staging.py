"""What a request needs on the server before it can be made."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from trainshed.cli.following import Standing
from trainshed.cli.terminal import progress_bar, say
from trainshed.cli.uploads import Upload
from trainshed.client import ApiError, Client, ClientError, Dataset, Unreachable
from trainshed.schemas.datasets import DatasetRequest


@contextmanager
def staging(client: Client) -> Iterator["Staging"]:
    """Unless `keep` is called inside the block, what was created is removed again. What was found stays."""
    with ExitStack() as undo:
        yield Staging(client, undo)


class Staging:
    def __init__(self, client: Client, undo: ExitStack) -> None:
        self._client, self._undo = client, undo
        self._created: set[str] = set()

    def keep(self) -> None:
        self._undo.pop_all()

    def datafile(self, upload: Upload, visibility: str | None) -> str:
        upload.tell_what_is_ignored()
        if found := upload.find(self._client, visibility):
            return found.id
        return self._own(upload.send(self._client, visibility).id, self._client.datafiles.delete)

    def solver(self, request: dict[str, Any]) -> str:
        return self._own(self._client.solvers.create(request).id, self._client.solvers.delete)

    def dataset(self, request: dict[str, Any]) -> Dataset:
        """Return it once it is ready or has failed."""
        if found := self._prepared_before(DatasetRequest.model_validate(request)):
            return found
        dataset = self._client.datasets.create(request)
        self._own(dataset.id, self._discard_dataset)
        with progress_bar() as bar:
            standing = Standing(bar, "Preparing the dataset")
            while not dataset.is_final:
                standing.show(dataset)
                dataset = self._client.datasets.get(dataset.id, wait=1)
        return dataset

    def _prepared_before(self, request: DatasetRequest) -> Dataset | None:
        # What is behind a URL may have changed, and no dataset can have a datafile that is new.
        if any(s.url or self._created.intersection(s.datafile_ids or ()) for s in request.splits.values()):
            return None
        wanted = request.model_dump(mode="json", exclude=None if request.visibility else {"visibility"})
        ready = (each for each in self._client.datasets.list() if each.state == "ready")
        return next((each for each in ready if each.model_dump(include=set(wanted)) == wanted), None)

    def _own(self, id: str, delete: Callable[[str], None]) -> str:
        def remove(kind: object, failure: BaseException | None, traceback: object) -> None:
            if isinstance(failure, Unreachable):  # and waiting for it again would take as long
                say(f"{id} is left on the server.")
                return
            try:
                delete(id)
            except ClientError as error:
                say(f"{id} is left on the server: {error.message}")

        self._created.add(id)
        self._undo.push(remove)
        return id

    def _discard_dataset(self, id: str) -> None:
        with suppress(ApiError):  # it may be past cancelling; any other refusal comes again from the delete
            self._client.datasets.cancel(id)
        self._client.datasets.get(id, wait=60)
        self._client.datasets.delete(id)
