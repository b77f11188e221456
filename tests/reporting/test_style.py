import matplotlib

from bisulfy.reporting.style import new_figure, to_svg


def titled(title):
    with new_figure() as figure:
        figure.subplots().set_title(title)
    return to_svg(figure)


def test_a_figure_has_the_same_bytes_every_time():
    assert titled("a") == titled("a")


def test_users_text_is_not_read_as_mathematics():
    assert r">$x$ $\frac$ 腫瘍<" in titled(r"$x$ $\frac$ 腫瘍")


def test_the_callers_settings_neither_change_nor_show():
    plain = titled("a")
    with matplotlib.rc_context({"font.size": 31, "axes.facecolor": "red"}):
        before = dict(matplotlib.rcParams)
        assert titled("a") == plain
        assert dict(matplotlib.rcParams) == before
