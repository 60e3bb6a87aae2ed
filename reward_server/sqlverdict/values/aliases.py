"""Names of one place that no rule of spelling connects: `French` and `France`, `Texas` and `TX`."""

from sqlverdict.values import words

# Any name of a group finds the others.
_COUNTRIES = """
    United States, United States of America, USA, US, America, American;
    United Kingdom, UK, Great Britain, Britain, British; Netherlands, Holland, Dutch;
    France, French; Spain, Spanish; Portugal, Portuguese; Switzerland, Swiss; Greece, Greek;
    Denmark, Danish; Poland, Polish; Ireland, Irish; Finland, Finnish; Norway, Norwegian;
    Belgium, Belgian; England, English; Scotland, Scottish; Wales, Welsh; Thailand, Thai;
    Philippines, Filipino; Peru, Peruvian; Czechia, Czech Republic, Czech; Iceland, Icelandic
"""
# Only the name finds the code, since many codes are also words.
_STATES = """
    Alabama AL, Alaska AK, Arizona AZ, Arkansas AR, California CA, Colorado CO, Connecticut CT,
    Delaware DE, Florida FL, Georgia GA, Hawaii HI, Idaho ID, Illinois IL, Indiana IN, Iowa IA,
    Kansas KS, Kentucky KY, Louisiana LA, Maine ME, Maryland MD, Massachusetts MA, Michigan MI,
    Minnesota MN, Mississippi MS, Missouri MO, Montana MT, Nebraska NE, Nevada NV, NewHampshire NH,
    NewJersey NJ, NewMexico NM, NewYork NY, NorthCarolina NC, NorthDakota ND, Ohio OH, Oklahoma OK,
    Oregon OR, Pennsylvania PA, RhodeIsland RI, SouthCarolina SC, SouthDakota SD, Tennessee TN,
    Texas TX, Utah UT, Vermont VT, Virginia VA, Washington WA, WestVirginia WV, Wisconsin WI,
    Wyoming WY
"""


def _keys(names: list[str]) -> list[str]:
    return [words.key_of(words.words_of(name), name) for name in names]


def _aliases() -> dict[str, list[str]]:
    aliases = {name: [code] for name, code in (_keys(one.split()) for one in _STATES.split(","))}
    for group in _COUNTRIES.split(";"):
        keys = _keys(group.split(","))
        aliases |= {key: [other for other in keys if other != key] for key in keys}
    return aliases


#: By key.
ALIASES = _aliases()
