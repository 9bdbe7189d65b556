from fusion_center.event_search.clock_quality import POSITIONS, ClockQuality, Fit

CLOSE, LOOSE = 500.0, 0.1


def test_a_close_fit_does_not_outweigh_the_misfits_of_other_positions():
    clocks, chance = ClockQuality(same_m=10), Fit((0, 0), CLOSE)
    assert clocks.poor(chance) < 0.05
    for x in (20, 40):
        clocks.add(Fit((x, 0), LOOSE))
    for _ in range(POSITIONS):  # one bird that sings on has the same errors each time
        clocks.add(chance)
    assert clocks.poor(chance) > 0.9


def test_good_clocks_excuse_no_misfit_and_are_trusted_again_after_one():
    clocks = ClockQuality(same_m=10)
    for x in (20, 40, 60):
        clocks.add(Fit((x, 0), CLOSE))
    misfit = Fit((0, 0), LOOSE)
    assert clocks.poor(misfit) > 0.9
    clocks.add(misfit)
    assert clocks.poor(Fit((0, 30), CLOSE)) < 0.05
