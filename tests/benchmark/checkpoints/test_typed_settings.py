import pytest

from lcabench.benchmark.checkpoints.settings import parse_settings
from lcabench.benchmark.errors import InputError


@pytest.mark.parametrize(
    "typed",
    ["mean=0.5, 0.25, 1", "Mean = (0.5,0.25,1)\r\n", "\ufeffmean=[.5 .25 1.]", "mean=127.5/255, 1 / 4, 255/255"],
)
def test_constants_as_people_write_them(typed):
    assert parse_settings([typed]) == {"mean": "0.5,0.25,1"}


@pytest.mark.parametrize("typed", ["mean=1/0", "mean=1/", "mean=1/2/3", "mean=125.3,123,113.9"])
def test_what_is_no_constant_is_named(typed):
    with pytest.raises(InputError, match="The setting mean takes"):
        parse_settings([typed])


def test_a_class_list_pasted_from_a_windows_file():
    assert parse_settings(["classes=\ufeffdog\r\n\r\n cat \r\n"]) == {"classes": "dog,cat"}
