"""Statistics as text, in APA form."""

MIN_REPORTED_P_VALUE = 0.001


def format_p_value(p_value: float) -> str:
    """Returns "p < .001", or three decimals without a leading zero, such as "p = .023"."""
    if p_value < MIN_REPORTED_P_VALUE:
        return "p < .001"
    rounded = f"{p_value:.3f}"
    if rounded == "1.000":
        return "p > .999"
    return f"p = {rounded.removeprefix('0')}"
