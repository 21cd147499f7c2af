"""A CSV sample with non-ASCII text that cp1252 can encode."""

CSV_TEXT = (
    "name,city,amount\nJosé Müller,Zürich,1234.5\nAnna Smith,Málaga,20\nFrançois,Besançon,7\n"
)
