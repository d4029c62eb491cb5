"""Each augmentation, defined once: its action on data, its moments and its definition."""
