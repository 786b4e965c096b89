"""The headings by which exports name a column's role."""

import re


def _any_of(*words: str) -> re.Pattern[str]:
    return re.compile("|".join(words), re.IGNORECASE)


_WHEN = r"(?:date|time|stamp|string|datum|zeit|stempel|uhrzeit|fecha|hora|heure|дата|время|日期|时间)"
_JOIN = r"[\W_]*"

TIME = _any_of(
    rf"(?:(?:sampl(?:ed?|ing)|local|utc|unix|event){_JOIN})?(?:{_WHEN}{_JOIN})+(?:utc|gmt|local|ms)?[\W\d]*",
    "sampled|reported|epoch|ts",
)
TAG = _any_of(
    rf"(?:tag|var|variable|point|item|signal|sensor|parameter|analysis|analyte|test|component){_JOIN}(?:name|id|path)?",
    "name|messstelle|тег|位号",
)
VALUE = _any_of(rf"(?:var|tag|real|result)?{_JOIN}val(?:ue)?", "result|reading|wert|messwert|valeur|valor|значение|值")
QUALITY = re.compile(
    rf"(?P<tag>.*?){_JOIN}(?P<word>(?:opc|data)?{_JOIN}quality|qualit.t|validity|valid|is{_JOIN}good|questionable|status"
    rf"|(?<![a-z\d])q){_JOIN}(?:code|flag)?\W*",
    re.IGNORECASE,
)

# These three are looked for within the heading of a column of times.
SAMPLED = _any_of("sampl|collect|taken|drawn|probe")
REPORTED = _any_of("report|result|approv|authori|releas|complet")
END = _any_of(r"(?<![a-z])end")
OFFSET = _any_of(r"(?:utc|gmt) ?(?:(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?)?")
