"""The headings by which exports name a column's role."""

import re

from estimand.notation.printed_stamps import ZONE_OFFSETS


def _any_of(*words: str) -> re.Pattern[str]:
    return re.compile("|".join(words), re.IGNORECASE)


_WHEN = r"(?:date|time|stamp|string|datum|zeit|stempel|uhrzeit|fecha|hora|heure|дата|время|日期|时间)"
_JOIN = r"[\W_]*"
_ZONE = rf"utc|gmt|(?<=[(\[])(?-i:{'|'.join(ZONE_OFFSETS)})"

TIME = _any_of(
    rf"(?:(?:sampl(?:ed?|ing)|local|utc|unix|event){_JOIN})?(?:{_WHEN}{_JOIN})+(?:{_ZONE}|local|ms)?[\W\d]*",
    r"sampled|reported|epoch|ts|t_?stamp|[_@]+(?:time|timestamp)",
)
TAG = _any_of(
    rf"(?:tag|var|variable|point|item|signal|sensor|parameter|analysis|analyte|test|component){_JOIN}(?:name|id|path)?",
    "name|messstelle|тег|位号",
)
VALUE = _any_of(rf"(?:var|tag|real|result)?{_JOIN}val(?:ue)?", "result|reading|wert|messwert|valeur|valor|значение|值")
OTHER_QUALITY = _any_of("qualit[eéaà]|qualidade|calidad|kwaliteit|качество|质量")
"""These may as well head a product's grade."""
QUALITY = re.compile(
    rf"(?P<tag>.*?){_JOIN}(?P<word>(?:opc|data)?{_JOIN}quality|qualit.t|validity|valid|is{_JOIN}good|questionable|status"
    rf"|{OTHER_QUALITY.pattern}|data{_JOIN}integrity|(?<![a-z\d])q(?:status|level)?)"
    rf"{_JOIN}(?:code|flag)?\W*(?:\.\d+)?",
    re.IGNORECASE,
)
QUALITY_DETAIL = _any_of(rf"quality{_JOIN}detail")  # Wonderware
NUMBERED_STATUS = _any_of(r"sts_\d\d+")  # FactoryTalk View
HALF_OF_DAY = _any_of(r"a\W*m[\W_]*p\W*m\W*")
ANY_TAG = _any_of("tag|value|parameter|collection")
"""In a heading such as Parameter Status, it names no tag."""
TIME_OF_TAG = _any_of(rf"(?P<tag>.+?)[\W_]+(?:{_WHEN}{_JOIN})+")
TIME_ZONE = _any_of(rf"(?:ww)?time{_JOIN}zone|zeitzone")
ROW_ZONE = _any_of(
    rf"(?:.*[\W_])?(?:(?:{TIME_ZONE.pattern}|tz)(?:{_JOIN}(?:name|offset))?|(?:utc|gmt){_JOIN}offset"
    rf"|offset{_JOIN}(?:from{_JOIN})?(?:utc|gmt))(?: ?[(\[].*|\.\d+)?"
)
"""A column that gives each row's time zone or offset."""
HOUR = _any_of(
    rf"(?:hour(?:{_JOIN}(?:of{_JOIN}day|ending|beginning))?|(?-i:[Hh]r)|hh|ora(?:rio)?|stunde|uhr|uur|tijd|tid|klo"
    r"|godzina|saat|час)\W*"
)
MINUTE = _any_of(r"minut[eoa]?|minuti|minuut")
COUNT = _any_of(r"number of values:?")  # PI DataLink's row between the tags and their values

# These are looked for within the heading of a column of times.
SAMPLED = _any_of("sampl|collect|taken|drawn|probe")
REPORTED = _any_of("report|result|approv|authori|releas|complet")
SOURCE = _any_of(r"(?<![a-z])source")
END = _any_of(r"(?<![a-z])end")
OFFSET = _any_of(
    r"(?:utc(?!h|ome)|(?<!m)gmt)"  # not Dutch, outcome or mgmt
    r"(?: ?(?P<sign>[-+−–]) ?(?P<hours>\d\d?)(?:(?P<fraction>[.,](?:50?|75))|[:.,]?(?P<minutes>[0-5]\d))?"
    r"(?!\d| ?min))?"  # in "UTC - 15 min", the number is no offset
)
WINDOWS_ZONE = re.compile(r"\((?:UTC|GMT)(?:[-+−–]\d\d:\d\d\) +[A-Z]|\).*London)")  # (UTC+01:00) Amsterdam, Berlin

# The columns that may stand beside a value.
_NUMBERED = rf"{_JOIN}(?:name|id|no|nr|number|nummer|code|#)?\W*(?:\.\d+)?"
RESULT = _any_of(
    rf"(?:numeric|final|reported|measured|formatted|test|lab|float|double|(?:ip_)?trend)?{_JOIN}(?:result|value|entry)(?:{_JOIN}value)?",
    "numres|ergebnis|istwert|r[eé]sultat|resultado|resultaat|risultato|valore|waarde|värde|wynik|результат|结果|检测值",
)
"""Weaker than VALUE: these name the values only in a long table."""
AS_TEXT = _any_of("text|string|formatted|display(?:ed)?|reported")
RESULT_TEXT = _any_of(
    rf"(?:result|value|entry){_JOIN}(?:{AS_TEXT.pattern})",
    rf"(?:{AS_TEXT.pattern}|final){_JOIN}(?:result|value|entry)|final",
)
"""A LIMS keeps a result twice: as a number, and as it is printed."""
INFLUX_FIELD = _any_of("_field")
TYPED_VALUE = _any_of(rf"(?:int(?:eger)?|float|double|bool(?:ean)?|string|s|v){_JOIN}value")
"""A historian's table may have a column of values for each data type."""
COMPONENT = _any_of(
    rf"_?(?:analysis|analyte|test|component|parameter|determinand|property|constituent|attribute|field|measurement|metric"
    rf"|characteristic|variable|signal|tag){_JOIN}(?:name)?|result{_JOIN}name",
    "analyse|analyt|prüfung|komponente|merkmal|messgr(?:öß|öss|oess)e|param[eè]tre|composant|par[aá]metro|componente",
    "an[aá]lisis|analito|ensayo|показатель|компонент|параметр|分析项目|检测项目|项目|组分",
)
PLACE = _any_of(
    rf"(?:(?:sampl(?:e|ing)|measur(?:ing|ement)|process|plant){_JOIN})?(?:point|pt|location|loc|place|site|port|station"
    rf"|stream|vessel|tank|(?:bio)?reactor|ferment[eo]r|line|train|kiln|furnace|silo|asset|plant|area){_NUMBERED}",
    rf"(?:process|plant|production){_JOIN}unit{_NUMBERED}|sampled{_JOIN}(?:from|at)",
    rf"(?:(?:proben?(?:ent)?(?:nahme)?|entnahme|mess)(?:stelle|ort|punkt)|ort|behälter|reaktor|kessel|anlage|linie){_NUMBERED}",
    r"(?:point|lieu) d.{1,2}(?:pr[eé]l[eè]vement|[eé]chantillonnage|mesure)|lieu|cuve|r[eé]acteur|ligne",
    r"p(?:unto|onto)(?: d[ei] \w+)?|ubicaci[oó]n|tanque|l[ií]nea|serbatoio|monsterpunt",
    "(?:точка|место)(?: отбора(?: пробы?)?)?|резервуар|реактор|[取采]样(?:点|地点|位置)|罐号",
)
UNIT = _any_of(
    rf"(?:(?:eng(?:ineering)?|result|reported){_JOIN})?(?:units?(?:{_JOIN}of{_JOIN}measure(?:ment)?)?|uom|eu)(?:\.\d+)?",
    r"(?:ma(?:ß|ss))?einheit|unit[eéà]s?|unidad(?:es?)?|eenheid|ед\W*изм\w*\W*|единиц\w*(?: измерения)?|单位",
)
# These two ask a question of each result.
BELOW_LIMIT = _any_of(
    rf"(?:<|below|under|less{_JOIN}than){_JOIN}(?:lo[dqr]|m?dl|rl|(?:detection{_JOIN})?limit)?\W*",
    rf"(?:left{_JOIN})?censored\W*|non{_JOIN}detect\W*|bdl",
)
DETECTED = _any_of(rf"detect(?:ed)?{_JOIN}(?:flag)?")
CONFIDENCE = re.compile(
    rf"(?P<tag>.*?){_JOIN}(?P<word>confidence|(?<![a-z])conf|reliability|konfidenz|confiance|confianza|vertrauen|достоверность"
    rf"|(?:percent(?:age)?|pct|%){_JOIN}good|good{_JOIN}(?:percent|pct|%)){_JOIN}(?:level|pct|percent)?\W*(?:\.\d+)?",
    re.IGNORECASE,
)
SPECIFICATION = _any_of(rf"(?:in|on|off|out{_JOIN}of)?{_JOIN}spec(?:ification)?{_JOIN}(?:status|flag)?")
"""Judges the product. A result that is out of specification is still a true result."""
DETAIL = _any_of(
    SPECIFICATION.pattern,
    rf"(?:(?:sample|lab|lims|result|test|row|record|ord(?:er)?|job|proben?){_JOIN})?(?:id|no|nr|number|nummer|#|key|index)\W*",
    r".*(?:operator|analyst|technician|chemist|sampler|user|initials|(?<![a-z])by|comments?|remarks?|notes?|annotat\w+"
    rf"|substituted|description|shift|instrument|replicate|checksum|version|revision|limit|state|approval){_NUMBERED}",
    rf"(?:rep|run|trial|injection|product|grade|recipe|phase|step|lo[dq]|[lu]sl|target|time{_JOIN}ms|server|host){_NUMBERED}",
    "bemerkung(?:en)?|kommentar|beschreibung|prüfer|bearbeiter|bediener|laborant|probenehmer|schicht|produkt",
    "commentaires?|remarques?|op[eé]rateur|analyste|comentarios?|observaciones|operador|analista|turno",
    "примечание|комментарий|лаборант|оператор|смена|备注|分析人|化验员",
)
"""Says who, how or which sample, and so does not as a rule tell series apart."""
IDENTITY = _any_of(r"(?<![a-z])(?:id|no|nr)(?![a-z])|id$|number|product|produkt|description|beschreibung|server|host")
"""Looked for in the heading of a DETAIL that may yet name a series, as a refinery's products do."""
BATCH = _any_of(r"(?<![a-z])(?:batch|charge|(?:lot|lote|heat)(?:id|no|nr)?(?![a-z]))|партия|批")
BATCH_ID = _any_of(
    rf"(?:batch|lot|lote|run|heat|charge|chargen|experiment|fermentation|партия|批次?){_JOIN}"
    r"(?:id|no|nr|num|number|nummer|name|code|ref|reference|index|#|号)?\W*"
)
"""The whole heading of a column of batch ids."""
NOTES = _any_of(
    rf"\W*(?:notes?|read{_JOIN}me|info(?:rmation)?|about|comments?|remarks?|legend|description|meta{_JOIN}data|cover"
    rf"|change{_JOIN}log|instructions?|notizen|hinweise|bemerkungen)(?:\.\w+)?\W*"
)
"""The name of a sheet that explains the others."""

# What a second row of headings may say of the columns of one loop.
MEASURED = _any_of(
    rf"(?:(?:process|present|measured|actual|current){_JOIN})?val(?:ue)?|process{_JOIN}variable|pv|actual|meas(?:ured|urement)?",
    "ist(?:wert)?|(?:mess)?wert|x|mesure|valeur|valor|medida|значение|测量值|av(?:g|erage)|mean|mittelwert",
)
NOT_MEASURED = _any_of(
    rf"set{_JOIN}(?:point|value)?|sp|sv|w|target|soll(?:wert)?|consigne|consigna|задание|уставка|设定值",
    rf"(?:controller{_JOIN})?out(?:put)?|op|co|cv|mv|y|stell(?:wert|grad|größe)|ausgang|sortie|salida|выход|输出",
    rf"mode|min(?:imum)?|max(?:imum)?|std{_JOIN}(?:dev)?|count",
)
