-- Invented data. Amounts and rates are text, so that they stay exact.
CREATE TABLE parts (
    number TEXT PRIMARY KEY COLLATE NOCASE, name TEXT, name_de TEXT, list_price TEXT,
    stock INTEGER, lead_days INTEGER
);
CREATE TABLE customers (
    id TEXT PRIMARY KEY, name TEXT, discount_percent TEXT, vat_percent TEXT, days_to_pay INTEGER
);
CREATE TABLE orders (
    number TEXT PRIMARY KEY, customer TEXT REFERENCES customers, day TEXT,
    part TEXT REFERENCES parts, quantity INTEGER
);

INSERT INTO parts VALUES
    ('HP-200', 'Gear pump 20 ccm', 'Zahnradpumpe 20 ccm', '1850.00', 34, 21),
    ('HP-350', 'Piston pump 35 ccm', 'Kolbenpumpe 35 ccm', '3240.00', 3, 42),
    ('VL-410', 'Directional valve', 'Wegeventil', '286.50', 120, 14),
    ('VL-425', 'Pressure relief valve', 'Druckbegrenzungsventil', '94.90', 0, 28),
    ('CY-080', 'Cylinder 80 mm', 'Zylinder 80 mm', '612.75', 12, 35),
    ('FL-010', 'Return filter', 'Rücklauffilter', '38.45', 400, 7),
    ('SK-200', 'Seal kit for the gear pump', 'Dichtsatz für die Zahnradpumpe', '17.35', 250, 7);
INSERT INTO customers VALUES
    ('C-1001', 'Nordwerk Maschinenbau GmbH', '12', '19', 30),
    ('C-1002', 'Harlow Marine Ltd', '7.5', '0', 45),
    ('C-1003', 'Talbach Landtechnik', '0', '19', 14);
INSERT INTO orders VALUES
    ('SO-5101', 'C-1001', '2025-03-11', 'HP-200', 8),
    ('SO-5188', 'C-1001', '2025-06-02', 'SK-200', 40),
    ('SO-5140', 'C-1002', '2025-04-23', 'CY-080', 6),
    ('SO-5203', 'C-1003', '2025-06-19', 'FL-010', 15);
