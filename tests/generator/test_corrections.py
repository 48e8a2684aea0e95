import pytest

from kits import replace_in, seal
from pages import built, refusal
from running import rungkit

PUBLISHED = "published = 2027-01-01\n"
BODY = "It drew {{main/c1/600W/busy_w}} at {{main/c1/600W/busy_mhz}}."


def change_a_sample(kit, watts, line=5):
    replace_in(kit / "rungs/main-600W-c1-b1/power.csv", ",580,", f",{watts},", line)
    seal(kit)


@pytest.fixture
def page(write_page):
    page = write_page(BODY, PUBLISHED)
    built(page)
    return page


def test_a_changed_figure_is_refused_until_a_correction_shows_was_now_and_why(page, kit):
    change_a_sample(kit, 460)
    assert "main/c1/600W/busy_w: was 580.0 W, now 579.0 W" in refusal(page)
    rungkit("correct", page, "--reason", "One sample was mistyped.", "--date", "2027-01-05")
    html = built(page)
    assert "It drew 579.0 W† at 2000 MHz." in html.text
    assert "Correction, 2027-01-05 One sample was mistyped." in html.text
    assert "main/c1/600W/busy_w 580.0 W 579.0 W" in html.text
    assert "One sample was mistyped." in (page.parent / "public/feed.xml").read_text()
    rungkit("verify", page.parent / "public/post")


def test_a_correction_covers_one_move_only(page, kit):
    change_a_sample(kit, 460)
    rungkit("correct", page, "--reason", "First.")
    change_a_sample(kit, 460, line=6)
    assert "was 579.0 W, now 578.0 W" in refusal(page)
    rungkit("correct", page, "--reason", "Second.")
    text = built(page).text
    assert text.index("579.0 W 578.0 W") < text.index("580.0 W 579.0 W")


def test_a_move_that_rounding_hides_still_counts(page, kit):
    change_a_sample(kit, 581)
    assert "unrounded 580.008" in refusal(page)


def test_a_correction_without_a_reason_does_not_build(page, kit):
    change_a_sample(kit, 460)
    rungkit("correct", page)
    assert "needs its reason" in refusal(page)


def test_a_figure_that_goes_needs_a_correction(page, write_page):
    write_page("It drew {{main/c1/600W/busy_w}}.", PUBLISHED)
    assert "was 2000 MHz, now withdrawn" in refusal(page)
    rungkit("correct", page, "--reason", "The clock was beside the point.")
    assert "2000 MHz withdrawn" in built(page).text


def test_an_exclusion_that_moves_a_table_needs_a_correction(write_page):
    page = write_page("{{table results}}", PUBLISHED)
    built(page)
    write_page("{{table results}}", f'{PUBLISHED}[[exclude]]\nrung = "main-600W-c1-b1"\ncause = "A backup ran."\n')
    assert "[correction]" in refusal(page)


def test_new_figures_and_new_words_need_none_and_are_then_held_too(page, write_page, kit):
    write_page(f"{BODY} Its peak was {{{{main/c1/450W/peak_w}}}}.", PUBLISHED)
    built(page)
    assert "main/c1/450W/peak_w" in page.with_suffix(".published.json").read_text()


def test_a_correction_may_be_to_the_wording_alone(page):
    assert "wording alone" in rungkit("correct", page, "--reason", 'We wrote "clock" for "draw".').output
    assert 'wording only We wrote "clock" for "draw".' in built(page).text


def test_unpublishing_is_no_way_round(page, write_page):
    assert "Keep published = 2027-01-01" in refusal(write_page(BODY))


def test_a_draft_records_nothing(write_page, kit):
    page = write_page(BODY)
    built(page)
    change_a_sample(kit, 460)
    assert "579.0 W" in built(page).text
    assert not page.with_suffix(".published.json").exists()
    assert "nothing to correct" in rungkit("correct", page, "--reason", "x", status=1).output
