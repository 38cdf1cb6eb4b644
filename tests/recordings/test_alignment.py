from bench import alignment


def test_skab_f1_is_independent_of_the_message_layout(recordings):
    rows = alignment.read_recordings(recordings)
    f1 = {form: alignment.score_form(form, rows)[0] for form in alignment.FORMS}
    assert f1["objects"] > 0.75
    assert all(abs(value - f1["objects"]) <= 0.02 for value in f1.values()), f1
