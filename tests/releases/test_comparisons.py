"""The comparisons with a release fail for a change that would break its users, and for no other."""

from dataclasses import make_dataclass
from typing import Required, TypedDict, Unpack

import click
import pytest

from support.interface import described_class, described_command, described_function, losses
from support.releases import differences


class Grants(TypedDict, total=False):
    network: bool


class Demands(TypedDict, total=False):
    network: Required[bool]


class Others(TypedDict, total=False):
    env: list[str]


def released(name, limit=20, *, network=False): ...
def unpacked(name, limit=20, **grants: Unpack[Grants]): ...
def demanding(name, limit=20, **grants: Unpack[Demands]): ...
def unpacked_without(name, limit=20, **grants: Unpack[Others]): ...
async def awaited(name, limit=20, *, network=False): ...


@pytest.mark.parametrize(
    ("today", "expected"),
    [
        (lambda name="a", limit=20, network=False, more=None: None, []),
        (unpacked, []),
        (unpacked_without, ["/parameters/network is lost"]),
        (demanding, ["/parameters/network has become required"]),
        (lambda name, limit=20, **anything: None, ["/parameters/network is lost"]),
        (lambda name, limit=20, *, network=False, more: None, ["/parameters/more is new and required"]),
        (lambda name, limit=10, *, network=False: None, ["/parameters/limit/default was '20', and is '10'"]),
        (lambda name, more=0, limit=20, *, network=False: None, ["/parameters/limit/position was 1, and is 2"]),
        (lambda name, *, limit=20, network=False: None, ["/parameters/limit/position is lost"]),
        (lambda name, /, limit=20, *, network=False: None, ["/parameters/name/keyword is lost"]),
        (
            lambda name, limit, *, network=False: None,
            ["/parameters/limit has become required", "/parameters/limit/default is lost"],
        ),
        (awaited, ["/awaited was False, and is True"]),
    ],
)
def test_a_signature_may_only_accept_more(today, expected):
    assert [*losses(described_function(released), described_function(today))] == expected


def test_a_default_object_may_gain_a_field_but_keeps_its_values():
    then = {"default": '{"total":0}'}
    assert [*losses(then, {"default": '{"total":0,"restarted":0}'})] == []
    assert [*losses(then, {"default": '{"total":1}'})] == ["/default/total was 0, and is 1"]


def test_a_nested_type_may_be_renamed_and_reordered_but_keeps_its_fields():
    def summary(inner_name, *fields):
        return described_class(make_dataclass("Summary", [("phases", list[make_dataclass(inner_name, fields)] | None)]))

    then = summary("Phase", ("title", str), ("calls", int))
    assert [*losses(then, summary("Stage", ("cost", float), ("calls", int), ("title", str)))] == []
    assert [*losses(then, summary("Phase", ("title", str)))] == ["/attributes/phases.calls is lost"]


def test_a_command_keeps_its_flags_and_choices():
    def group(flags, choices, name="run"):
        return described_command(
            click.Group("main", [click.Command(name, params=[click.Option(flags, type=click.Choice(choices))])])
        )

    then = group(["--effort", "-e"], ["low", "high"])
    assert [*losses(then, group(["--effort", "--level", "-e"], ["low", "max", "high"]))] == []
    assert [*losses(then, group(["--effort", "-e"], ["low", "high"], name="start"))] == ["/commands/run is lost"]
    assert [*losses(then, group(["--effort"], ["low"]))] == [
        "/commands/run/parameters/--effort/choices/high is lost",
        "/commands/run/parameters/-e is lost",
    ]


def test_a_reading_may_only_gain_fields():
    then = {"events": [{"seq": 1, "reused": False}], "reason": None}
    assert [*differences(then, {"events": [{"seq": 1, "reused": False, "more": 1}], "reason": None, "more": 1})] == []
    assert [*differences(then, {"events": [{"seq": 2, "reused": 0}, {}]})] == [
        "/events had 1 items, and has 2",
        "/events/0/seq was 1, and is 2",
        "/events/0/reused was False, and is 0",
        "/reason is lost",
    ]
