import threading
from contextlib import suppress

from google.protobuf import descriptor_pool

from tests.support.caffe import Sources
from tests.support.rig import race
from trainshed.trainers.caffe import prototxt


def test_threads_that_are_the_first_to_parse_get_messages_that_fit_together(monkeypatch):
    schema, new_pool, meeting = (
        Sources({}).caffe_schema(),
        descriptor_pool.DescriptorPool,
        threading.Barrier(2),
    )

    def new_pool_once_both_ask():
        with suppress(threading.BrokenBarrierError):
            meeting.wait(0.3)
        return new_pool()

    monkeypatch.setattr(descriptor_pool, "DescriptorPool", new_pool_once_both_ask)
    prototxt._message_classes.cache_clear()

    one, other = race(2, lambda n: prototxt.Prototxt("net", f"stage: '{n}'").parse(schema, "NetState"))

    one.MergeFrom(other)
    assert one.stage == ["0", "1"]
