-- The latest readings of each sensor. Nearly all rows can be dropped before they are sorted.
CREATE TABLE t AS SELECT value % 1000 AS sensor, value AS moment, sin(value) AS reading FROM range(2000000);
SELECT sensor, reading FROM t QUALIFY row_number() OVER (PARTITION BY sensor ORDER BY moment DESC) <= 3;
