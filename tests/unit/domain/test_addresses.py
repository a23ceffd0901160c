"""The address rule, as a function. Nothing here opens a connection."""

from ipaddress import ip_address, ip_network

import pytest

from trainshed.domain.addresses import is_allowed, parse_url, shown

NOT_PUBLIC = """
    0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.100.100.200 127.0.0.1 127.255.255.254 168.63.129.16
    169.254.169.254 172.16.0.1 172.31.255.255 192.0.0.192 192.0.2.1 192.88.99.1 192.168.0.1 198.18.0.1
    203.0.113.1 224.0.0.1 239.255.255.250 240.0.0.1 255.255.255.255
    :: ::1 fe80::1 fe80::1%eth0 fec0::1 fc00::1 fd00:ec2::254 ff02::1 ff0e::1 2001:db8::1 3fff::1
    ::ffff:127.0.0.1 ::ffff:169.254.169.254 ::ffff:100.64.0.1 ::ffff:0:10.0.0.1 ::10.0.0.1
    64:ff9b::10.0.0.1 64:ff9b:1::8.8.8.8 2002:7f00:1:: 2001:0:4136:e378:8000:63bf:f5ff:fffe
"""
PUBLIC = "1.1.1.1 100.128.0.1 172.32.0.1 223.255.255.1 2606:4700::1111 ::ffff:1.1.1.1 64:ff9b::1.1.1.1"


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_an_address_that_is_not_public_is_refused(address):
    assert not is_allowed(ip_address(address), [])


@pytest.mark.parametrize("address", PUBLIC.split())
def test_a_public_address_is_allowed(address):
    assert is_allowed(ip_address(address), [])


def test_the_operator_opens_just_the_ranges_that_are_listed():
    opened = [ip_network("10.1.0.0/16"), ip_network("fd12::/16")]
    verdicts = {"10.1.2.3": True, "::ffff:10.1.2.3": True, "fd12::1": True, "10.2.0.1": False, "::1": False}
    assert {each: is_allowed(ip_address(each), opened) for each in verdicts} == verdicts


def test_opening_all_of_ipv6_opens_no_ipv4_address():
    assert not is_allowed(ip_address("::ffff:127.0.0.1"), [ip_network("::/0")])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file:///hidden", "must start with http"),
        ("s3://bucket/hidden", "must start with http"),
        ("example.org/hidden", "must start with http"),
        ("http:///hidden", "names no host"),
        ("http://example.org:70000/hidden", "has a port outside"),
        ("http://ann:hidden/x@example.org/", "not a well-formed URL"),
        ("http://example.org/a\r\nhidden: b", "not a well-formed URL"),
        ("http://[::1/hidden", "not a well-formed URL"),
        ("http://xn--/hidden", "not a well-formed URL"),
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(text, cause):
    with pytest.raises(ValueError, match=cause) as raised:
        parse_url(text)
    assert "hidden" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://ann:pw@example.org:8443/a%2Fb.zip?sig=1#part", "https://example.org:8443/a%2Fb.zip"),
        (" HTTPS://token@Example.org/my data.zip?\n", "https://example.org/my%20data.zip"),
        ("https://ann:p@ss@example.org/", "https://example.org/"),
    ],
)
def test_a_url_is_shown_without_what_may_grant_access(text, expected):
    assert shown(parse_url(text)) == expected


def test_a_signed_url_keeps_every_byte_that_its_signature_covers():
    target = "/a%2Bb/c+d%20e//f?X-Amz-Credential=K%2F20%2Fs3&e=&b=a%3D%3d&c=~*,;"
    assert parse_url(f"https://example.org{target}").raw_path == target.encode()
