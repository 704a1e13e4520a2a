"""PDF layout analysis: word boxes to lines, tables, paragraphs and the document's structure.

The parser supplies word boxes, reading order and the text of plain paragraphs. Its table detection separates
headers from their rows and merges prose into cells, so tables and headings are derived from geometry here.
Coordinates are in points from the top left corner. Distance thresholds are multiples of the text height.
"""
