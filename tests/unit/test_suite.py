from collections import Counter


def test_no_two_tests_share_an_id(request):
    """Of those that do, pytest-xdist runs one and says nothing of the others."""
    ids = Counter(item.nodeid for item in request.session.items)
    assert [id for id, count in ids.items() if count > 1] == []
