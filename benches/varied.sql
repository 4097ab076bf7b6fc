-- Everyday queries on TPC-H's tables, in SQL that DataFusion and DuckDB read alike. Each follows a line with its name.

-- count-or
SELECT count(*) FROM lineitem WHERE l_quantity < 3 OR l_discount > 0.09 OR l_shipmode = 'RAIL';
-- count-column-compare
SELECT count(*), sum(l_quantity) FROM lineitem WHERE l_commitdate > l_receiptdate AND l_tax > l_discount;
-- point-lookup
SELECT l_linenumber, l_comment, l_extendedprice FROM lineitem WHERE l_orderkey = 4200007;
-- rare-part
SELECT l_orderkey, l_shipdate, l_comment FROM lineitem WHERE l_partkey IN (17, 90210, 155555);
-- wide-filter
SELECT * FROM orders WHERE o_totalprice > 400000;
-- extremes
SELECT min(l_extendedprice * l_quantity), max(l_receiptdate - l_shipdate > 20), min(l_comment), max(l_comment) FROM lineitem;
-- moments
SELECT l_shipmode, stddev(CAST(l_extendedprice AS DOUBLE)), corr(CAST(l_quantity AS DOUBLE), CAST(l_extendedprice AS DOUBLE)) FROM lineitem GROUP BY 1;
-- by-month
SELECT date_trunc('month', o_orderdate), o_orderpriority, count(*), sum(o_totalprice) FROM orders GROUP BY 1, 2 ORDER BY 1, 2;
-- by-year-and-month
SELECT extract(year FROM l_shipdate), extract(month FROM l_shipdate), sum(l_extendedprice * (1 - l_discount)) FROM lineitem GROUP BY 1, 2;
-- by-day
SELECT l_shipdate, l_returnflag, count(*), max(l_extendedprice) FROM lineitem GROUP BY 1, 2;
-- by-supplier
SELECT l_suppkey, sum(l_quantity), min(l_shipdate), avg(l_discount) FROM lineitem GROUP BY 1;
-- by-part
SELECT l_partkey, sum(l_extendedprice) AS s FROM lineitem GROUP BY 1 ORDER BY s DESC, 1 LIMIT 20;
-- by-order
SELECT n, count(*) FROM (SELECT count(*) AS n FROM lineitem GROUP BY l_orderkey) GROUP BY n;
-- by-part-and-supplier
SELECT count(*), max(s) FROM (SELECT sum(l_quantity) AS s FROM lineitem GROUP BY l_partkey, l_suppkey);
-- by-clerk
SELECT o_clerk, count(*), sum(o_totalprice), max(o_orderdate) FROM orders GROUP BY 1;
-- by-comment
SELECT o_comment, count(*) AS n FROM orders GROUP BY 1 ORDER BY n DESC, 1 LIMIT 10;
-- by-prefix
SELECT substr(l_comment, 1, 4), count(*) FROM lineitem GROUP BY 1;
-- histogram
SELECT floor(CAST(l_extendedprice AS DOUBLE) / 1000), count(*) FROM lineitem GROUP BY 1;
-- pivot
SELECT l_suppkey, sum(CASE WHEN l_shipmode = 'AIR' THEN l_quantity END), sum(CASE WHEN l_shipmode = 'SHIP' THEN l_quantity END),
    count(*) FILTER (WHERE l_returnflag = 'R') FROM lineitem GROUP BY 1;
-- duplicates
SELECT count(*) FROM (SELECT 1 FROM lineitem GROUP BY l_partkey, l_shipdate, l_quantity HAVING count(*) > 1);
-- distinct-count
SELECT count(DISTINCT l_partkey) FROM lineitem;
-- distinct-counts
SELECT l_returnflag, count(DISTINCT l_suppkey), count(DISTINCT l_orderkey), sum(l_quantity) FROM lineitem GROUP BY 1;
-- distinct-by-day
SELECT o_orderdate, count(DISTINCT o_custkey), count(DISTINCT o_clerk) FROM orders GROUP BY 1;
-- distinct-strings
SELECT count(DISTINCT l_comment) FROM lineitem WHERE l_quantity < 15;
-- distinct-rows
SELECT DISTINCT l_shipmode, l_shipinstruct, l_returnflag, l_linenumber FROM lineitem;
-- rollup
SELECT l_returnflag, l_linestatus, l_shipmode, sum(l_quantity), count(*) FROM lineitem GROUP BY ROLLUP (l_returnflag, l_linestatus, l_shipmode);
-- cube
SELECT p_brand, p_container, p_size, count(*), max(p_retailprice) FROM part GROUP BY CUBE (p_brand, p_container, p_size);
-- median
SELECT o_orderpriority, median(CAST(o_totalprice AS DOUBLE)) FROM orders GROUP BY 1;
-- median-by-customer
SELECT sum(m) FROM (SELECT median(CAST(o_totalprice AS DOUBLE)) AS m FROM orders GROUP BY o_custkey);
-- first-order
SELECT sum(k) FROM (SELECT min(o_orderkey) AS k, min(o_orderdate) AS d FROM orders GROUP BY o_custkey) WHERE d > DATE '1993-01-01';
-- names-joined
SELECT p_type, length(string_agg(p_name, ',' ORDER BY p_partkey)) FROM part GROUP BY 1;
-- like
SELECT count(*) FROM lineitem WHERE l_comment LIKE '%final%deposits%';
-- ilike
SELECT count(*) FROM orders WHERE o_comment ILIKE '%PENDING%' AND o_comment NOT LIKE 'c%';
-- regex-replace
SELECT regexp_replace(c_phone, '^(\d+)-.*$', '\1'), count(*) FROM customer GROUP BY 1;
-- words
SELECT split_part(o_comment, ' ', 2) AS word, count(*) FROM orders GROUP BY 1;
-- text-lengths
SELECT sum(length(replace(upper(l_comment), 'THE', ''))), sum(strpos(l_comment, 'ly')) FROM lineitem WHERE l_linenumber = 1;
-- labels
SELECT o_orderkey, o_clerk || '/' || o_orderstatus || '/' || CAST(o_custkey AS VARCHAR) FROM orders;
-- maths
SELECT sum(ln(CAST(l_extendedprice AS DOUBLE)) * sqrt(CAST(l_quantity AS DOUBLE))), sum(abs(l_partkey - l_suppkey) % 7) FROM lineitem;
-- top-rows
SELECT * FROM lineitem ORDER BY l_extendedprice DESC, l_orderkey, l_linenumber LIMIT 50;
-- top-strings
SELECT o_comment FROM orders ORDER BY o_comment DESC LIMIT 100;
-- deep-page
SELECT o_orderkey, o_totalprice FROM orders ORDER BY o_totalprice, o_orderkey LIMIT 100 OFFSET 200000;
-- sort-orders
SELECT o_orderkey, o_custkey, o_clerk FROM orders ORDER BY o_orderdate DESC, o_totalprice;
-- sort-names
SELECT p_name, p_type FROM part ORDER BY p_type, p_name;
-- first-rows
SELECT count(*) FROM (SELECT l_comment FROM lineitem WHERE l_quantity = 50 LIMIT 1000);
-- latest-order
SELECT o_custkey, o_orderkey FROM orders QUALIFY row_number() OVER (PARTITION BY o_custkey ORDER BY o_orderdate DESC, o_orderkey) = 1;
-- best-of-supplier
SELECT l_suppkey, l_extendedprice FROM lineitem QUALIFY rank() OVER (PARTITION BY l_suppkey ORDER BY l_extendedprice DESC) <= 3;
-- best-of-mode
SELECT l_shipmode, l_extendedprice FROM lineitem QUALIFY row_number() OVER (PARTITION BY l_shipmode ORDER BY l_extendedprice DESC) <= 10;
-- running-total
SELECT max(s) FROM (SELECT sum(o_totalprice) OVER (PARTITION BY o_custkey ORDER BY o_orderdate, o_orderkey) AS s FROM orders);
-- gaps
SELECT count(*) FROM (SELECT o_totalprice - lag(o_totalprice) OVER (PARTITION BY o_custkey ORDER BY o_orderkey) AS d FROM orders) WHERE d > 0;
-- share-of-group
SELECT count(*) FROM (SELECT l_quantity, avg(l_quantity) OVER (PARTITION BY l_partkey) AS a FROM lineitem) WHERE l_quantity * 5 < a;
-- share-of-all
SELECT sum(share) FROM (SELECT CAST(o_totalprice AS DOUBLE) / sum(CAST(o_totalprice AS DOUBLE)) OVER () AS share FROM orders);
-- size-of-group
SELECT o_orderkey, count(*) OVER (PARTITION BY o_clerk), max(o_totalprice) OVER (PARTITION BY o_orderpriority) FROM orders;
-- deciles
SELECT tile, sum(o_totalprice) FROM (SELECT o_totalprice, ntile(10) OVER (ORDER BY o_totalprice) AS tile FROM orders) GROUP BY 1;
-- moving-mean
SELECT d, avg(s) OVER (ORDER BY d ROWS 6 PRECEDING) FROM (SELECT l_shipdate AS d, sum(l_quantity) AS s FROM lineitem GROUP BY 1);
-- star
SELECT n_name, p_mfgr, sum(l_extendedprice) FROM lineitem JOIN part ON l_partkey = p_partkey JOIN supplier ON l_suppkey = s_suppkey
    JOIN nation ON s_nationkey = n_nationkey GROUP BY 1, 2;
-- chain-from-facts
SELECT c_mktsegment, count(*) FROM lineitem, orders, customer, nation, region WHERE l_orderkey = o_orderkey AND o_custkey = c_custkey
    AND c_nationkey = n_nationkey AND n_regionkey = r_regionkey AND r_name = 'AFRICA' AND c_acctbal > 9000 GROUP BY 1;
-- cycle
SELECT count(*) FROM customer, supplier, orders, lineitem WHERE c_nationkey = s_nationkey AND c_custkey = o_custkey
    AND l_orderkey = o_orderkey AND l_suppkey = s_suppkey AND o_orderstatus = 'P';
-- sales-of-part
SELECT p_partkey, p_name, sum(l_quantity) AS s FROM part JOIN lineitem ON p_partkey = l_partkey GROUP BY 1, 2 ORDER BY s DESC, 1 LIMIT 10;
-- customer-sheet
SELECT c_custkey, c_name, c_address, c_phone, count(*), sum(o_totalprice) FROM customer JOIN orders ON c_custkey = o_custkey GROUP BY 1, 2, 3, 4;
-- order-sheet
SELECT o_orderkey, o_clerk, o_orderdate, sum(l_extendedprice) AS s FROM orders JOIN lineitem ON o_orderkey = l_orderkey GROUP BY 1, 2, 3
    ORDER BY s DESC, 1 LIMIT 100;
-- two-key-join
SELECT sum(l_quantity * ps_supplycost) FROM lineitem JOIN partsupp ON l_partkey = ps_partkey AND l_suppkey = ps_suppkey;
-- big-join
SELECT o_orderpriority, l_shipmode, count(*) FROM orders JOIN lineitem ON o_orderkey = l_orderkey WHERE l_shipdate > o_orderdate + INTERVAL '60 days' GROUP BY 1, 2;
-- joined-rows
SELECT c_name, o_orderdate, o_totalprice, o_comment FROM customer JOIN orders ON c_custkey = o_custkey WHERE c_mktsegment = 'MACHINERY';
-- string-join
SELECT count(*), sum(o_totalprice) FROM orders JOIN part ON substr(o_comment, 1, 12) = substr(p_comment, 1, 12) WHERE p_size = 7 AND p_brand = 'Brand#11';
-- name-join
SELECT count(*), sum(a.c_acctbal) FROM customer a JOIN (SELECT 'Customer#' || lpad(CAST(o_custkey AS VARCHAR), 9, '0') AS name FROM orders) ON c_name = name;
-- comment-join
SELECT count(*) FROM orders a JOIN orders b ON a.o_comment = b.o_comment AND a.o_orderkey < b.o_orderkey;
-- baskets
SELECT a.l_shipmode, b.l_shipmode, count(*) FROM lineitem a JOIN lineitem b ON a.l_orderkey = b.l_orderkey AND a.l_linenumber < b.l_linenumber
    WHERE a.l_quantity > 40 GROUP BY 1, 2;
-- repeat-buyers
SELECT count(DISTINCT a.o_custkey) FROM orders a JOIN orders b ON a.o_custkey = b.o_custkey AND b.o_orderdate > a.o_orderdate
    AND b.o_orderdate <= a.o_orderdate + INTERVAL '7 days';
-- many-to-many
SELECT s_nationkey, count(*), sum(c_acctbal) FROM supplier JOIN customer ON s_nationkey = c_nationkey WHERE s_acctbal > 9000 GROUP BY 1;
-- left-join
SELECT c_nationkey, count(o_orderkey), count(*) FROM customer LEFT JOIN orders ON c_custkey = o_custkey AND o_totalprice > 300000 GROUP BY 1;
-- left-join-from-facts
SELECT p_brand, sum(l_quantity) FROM lineitem LEFT JOIN part ON l_partkey = p_partkey AND p_size < 10 GROUP BY 1;
-- full-join
SELECT count(*), sum(coalesce(a.s, 0) - coalesce(b.s, 0)) FROM (SELECT o_custkey AS k, sum(o_totalprice) AS s FROM orders WHERE o_orderdate < DATE '1993-01-01' GROUP BY 1) a
    FULL JOIN (SELECT o_custkey AS k, sum(o_totalprice) AS s FROM orders WHERE o_orderdate >= DATE '1998-01-01' GROUP BY 1) b ON a.k = b.k;
-- price-bands
SELECT n_nationkey, count(*) FROM orders JOIN nation ON o_totalprice >= n_nationkey * 20000 AND o_totalprice < (n_nationkey + 1) * 20000 GROUP BY 1;
-- or-join
SELECT count(*) FROM supplier JOIN nation ON s_nationkey = n_nationkey OR s_suppkey % 100 = n_regionkey;
-- exists
SELECT count(*) FROM orders WHERE EXISTS (SELECT 1 FROM lineitem WHERE l_orderkey = o_orderkey AND l_returnflag = 'R' AND l_quantity > 45);
-- not-exists
SELECT count(*) FROM part WHERE NOT EXISTS (SELECT 1 FROM lineitem WHERE l_partkey = p_partkey AND l_shipdate > DATE '1998-09-01');
-- not-in
SELECT count(*) FROM customer WHERE c_custkey NOT IN (SELECT o_custkey FROM orders WHERE o_orderpriority = '1-URGENT');
-- in-or
SELECT count(*) FROM orders WHERE o_totalprice > 450000 OR o_custkey IN (SELECT c_custkey FROM customer WHERE c_acctbal < 0);
-- in-groups
SELECT sum(l_extendedprice) FROM lineitem WHERE l_suppkey IN (SELECT ps_suppkey FROM partsupp GROUP BY 1 HAVING sum(ps_availqty) > 460000);
-- above-mean
SELECT count(*) FROM lineitem WHERE l_extendedprice > (SELECT 2 * avg(l_extendedprice) FROM lineitem);
-- above-own-mean
SELECT count(*) FROM orders a WHERE o_totalprice > (SELECT 2 * avg(o_totalprice) FROM orders b WHERE a.o_custkey = b.o_custkey);
-- scalar-column
SELECT s_name, (SELECT max(l_shipdate) FROM lineitem WHERE l_suppkey = s_suppkey) FROM supplier WHERE s_nationkey = 3;
-- cheapest
SELECT count(*), sum(ps_suppkey) FROM partsupp JOIN (SELECT ps_partkey AS k, min(ps_supplycost) AS c FROM partsupp GROUP BY 1) ON ps_partkey = k AND ps_supplycost = c;
-- year-on-year
WITH y AS (SELECT l_suppkey AS k, extract(year FROM l_shipdate) AS year, sum(l_quantity) AS s FROM lineitem GROUP BY 1, 2)
    SELECT count(*) FROM y a JOIN y b ON a.k = b.k WHERE a.year = 1995 AND b.year = 1996 AND b.s > a.s;
-- cohorts
WITH f AS (SELECT o_custkey AS k, min(o_orderdate) AS d FROM orders GROUP BY 1)
    SELECT extract(year FROM d), extract(year FROM o_orderdate), count(DISTINCT k) FROM orders JOIN f ON o_custkey = k GROUP BY 1, 2;
-- union
SELECT count(*) FROM (SELECT l_partkey FROM lineitem WHERE l_shipmode = 'AIR' UNION SELECT ps_partkey FROM partsupp WHERE ps_availqty < 100);
-- union-all
SELECT d, sum(v) FROM (SELECT o_orderdate AS d, o_totalprice AS v FROM orders UNION ALL SELECT l_shipdate, -l_extendedprice FROM lineitem) GROUP BY 1;
-- intersect
SELECT count(*) FROM (SELECT o_custkey FROM orders WHERE o_orderstatus = 'P' INTERSECT SELECT o_custkey FROM orders WHERE o_totalprice > 250000);
-- except
SELECT count(*) FROM (SELECT ps_partkey, ps_suppkey FROM partsupp EXCEPT SELECT l_partkey, l_suppkey FROM lineitem WHERE l_quantity > 10);
-- nothing-matches
SELECT count(*), sum(l_quantity) FROM lineitem JOIN part ON l_partkey = p_partkey WHERE p_name LIKE '%no such colour%';
-- count-all-filtered
SELECT count(*) FROM orders WHERE o_orderstatus <> 'F' AND o_totalprice BETWEEN 50000 AND 150000;
-- null-if
SELECT count(nullif(l_linenumber, 1)), avg(nullif(l_tax, 0)) FROM lineitem;
-- conditional-sums
SELECT sum(CASE WHEN l_returnflag = 'R' THEN l_extendedprice END), sum(CASE WHEN l_shipinstruct = 'NONE' THEN l_quantity ELSE 0 END) FROM lineitem;
-- filtered-calls
SELECT o_orderpriority, count(*) FILTER (WHERE o_orderstatus = 'O'), max(o_totalprice) FILTER (WHERE o_shippriority = 0) FROM orders GROUP BY 1;
-- bool-calls
SELECT l_shipmode, bool_or(l_discount > 0.09), bool_and(l_quantity < 50) FROM lineitem GROUP BY 1;
-- bit-calls
SELECT l_linestatus, bit_or(l_suppkey), bit_xor(l_partkey) FROM lineitem GROUP BY 1;
-- correlation
SELECT l_returnflag, corr(CAST(l_quantity AS DOUBLE), CAST(l_extendedprice AS DOUBLE)) FROM lineitem GROUP BY 1;
-- slope-by-supplier
SELECT l_suppkey, regr_slope(CAST(l_extendedprice AS DOUBLE), CAST(l_quantity AS DOUBLE)) FROM lineitem GROUP BY 1;
-- spread-by-part
SELECT l_partkey, stddev(CAST(l_quantity AS DOUBLE)) FROM lineitem GROUP BY 1;
-- string-extremes
SELECT l_shipmode, min(l_comment), max(l_comment) FROM lineitem GROUP BY 1;
-- date-span-by-customer
SELECT o_custkey, min(o_orderdate), max(o_orderdate), count(*) FROM orders GROUP BY 1;
-- by-quarter
SELECT extract(year FROM l_shipdate), extract(quarter FROM l_shipdate), sum(l_quantity) FROM lineitem GROUP BY 1, 2;
-- by-weekday
SELECT extract(dow FROM o_orderdate), avg(o_totalprice) FROM orders GROUP BY 1;
-- by-week
SELECT date_trunc('week', l_receiptdate), count(*) FROM lineitem WHERE l_shipmode IN ('AIR', 'REG AIR') GROUP BY 1;
-- by-three-dates
SELECT count(*) FROM (SELECT l_shipdate, l_commitdate, l_receiptdate FROM lineitem GROUP BY 1, 2, 3);
-- by-price
SELECT max(n) FROM (SELECT l_extendedprice, count(*) AS n FROM lineitem GROUP BY 1);
-- by-float
SELECT count(*) FROM (SELECT CAST(l_extendedprice AS DOUBLE) * CAST(l_discount AS DOUBLE) AS d FROM lineitem GROUP BY 1);
-- by-day-and-supplier
SELECT max(q) FROM (SELECT l_shipdate, l_suppkey, sum(l_quantity) AS q FROM lineitem GROUP BY 1, 2);
-- by-four-flags
SELECT l_returnflag, l_linestatus, l_shipmode, l_shipinstruct, count(*), avg(l_tax) FROM lineitem GROUP BY 1, 2, 3, 4;
-- by-modulus
SELECT l_orderkey % 30011, sum(l_extendedprice) FROM lineitem GROUP BY 1;
-- by-case
SELECT CASE WHEN l_quantity < 10 THEN 'small' WHEN l_quantity < 40 THEN 'medium' ELSE 'large' END, sum(l_extendedprice) FROM lineitem GROUP BY 1;
-- by-concatenation
SELECT o_orderstatus || '/' || o_orderpriority, count(*) FROM orders GROUP BY 1;
-- by-area-code
SELECT split_part(c_phone, '-', 1), avg(c_acctbal) FROM customer GROUP BY 1;
-- by-last-word
SELECT split_part(p_type, ' ', 3), p_container, count(*) FROM part GROUP BY 1, 2;
-- having-count
SELECT l_partkey FROM lineitem GROUP BY 1 HAVING count(*) > 50;
-- having-two
SELECT o_custkey FROM orders GROUP BY 1 HAVING sum(o_totalprice) > 4000000 AND min(o_orderdate) > DATE '1992-03-01';
-- counts-of-counts
SELECT n, count(*) FROM (SELECT count(*) AS n FROM lineitem GROUP BY l_orderkey) GROUP BY 1;
-- top-groups
SELECT l_partkey, sum(l_extendedprice) AS s FROM lineitem GROUP BY 1 ORDER BY s DESC, 1 LIMIT 25;
-- top-by-maximum
SELECT o_custkey, max(o_totalprice) AS m FROM orders GROUP BY 1 ORDER BY m DESC, 1 LIMIT 10;
-- grouping-sets
SELECT o_orderstatus, o_clerk, count(*) FROM orders GROUP BY GROUPING SETS ((o_orderstatus), (o_clerk), ());
-- distinct-sum
SELECT l_shipmode, sum(DISTINCT l_suppkey) FROM lineitem GROUP BY 1;
-- distinct-by-supplier
SELECT l_suppkey, count(DISTINCT l_partkey) FROM lineitem GROUP BY 1;
-- distinct-and-plain
SELECT o_orderpriority, count(DISTINCT o_custkey), sum(o_totalprice) FROM orders GROUP BY 1;
-- distinct-pairs
SELECT DISTINCT l_shipmode, l_linenumber FROM lineitem;
-- distinct-on
SELECT DISTINCT ON (ps_partkey) ps_partkey, ps_suppkey FROM partsupp ORDER BY ps_partkey, ps_supplycost, ps_suppkey;
-- open-by-supplier
SELECT l_suppkey, sum(l_quantity) / count(*), max(l_shipdate) FROM lineitem WHERE l_returnflag = 'N' GROUP BY 1;
-- list-of-lines
SELECT sum(length(s)) FROM (SELECT string_agg(l_shipmode, ',') AS s FROM lineitem WHERE l_orderkey < 2000000 GROUP BY l_orderkey);
-- list-lengths
SELECT max(n) FROM (SELECT array_length(array_agg(o_orderkey)) AS n FROM orders GROUP BY o_custkey);
-- long-in-list
SELECT count(*) FROM lineitem WHERE l_suppkey IN (3, 17, 211, 502, 777, 1024, 1999, 2500, 3141, 4096, 5005, 6174, 7919, 8128, 9001, 9973);
-- string-in-list
SELECT count(*) FROM orders WHERE o_clerk IN ('Clerk#000000001', 'Clerk#000000420', 'Clerk#000000777', 'Clerk#000000999');
-- string-range
SELECT count(*) FROM lineitem WHERE l_comment >= 'fi' AND l_comment < 'fu';
-- prefix
SELECT count(*) FROM orders WHERE starts_with(o_comment, 'furious');
-- suffix
SELECT count(*) FROM lineitem WHERE l_comment LIKE '%ly';
-- not-like-two
SELECT count(*) FROM partsupp WHERE ps_comment NOT LIKE '%bold%foxes%' AND ps_comment NOT LIKE '%quick%';
-- position
SELECT sum(strpos(o_comment, 'the')) FROM orders;
-- replace
SELECT sum(length(replace(o_comment, 'ly ', ''))) FROM orders;
-- upper-and-trim
SELECT max(upper(trim(o_comment))) FROM orders;
-- pad-and-reverse
SELECT min(reverse(lpad(CAST(o_orderkey AS VARCHAR), 10, '0'))) FROM orders;
-- left-and-right
SELECT left(c_name, 13), right(c_phone, 1), count(*) FROM customer GROUP BY 1, 2;
-- parse-numbers
SELECT sum(CAST(substr(o_clerk, 7) AS INTEGER)) FROM orders;
-- print-dates
SELECT max(CAST(o_orderdate AS VARCHAR)) FROM orders;
-- digests
SELECT min(md5(c_address)) FROM customer;
-- add-months
SELECT count(*) FROM lineitem WHERE l_shipdate + INTERVAL '1 month' < l_commitdate;
-- greatest-of
SELECT max(greatest(l_shipdate, l_commitdate, l_receiptdate)), sum(least(l_partkey, l_suppkey)) FROM lineitem;
-- rounding
SELECT sum(floor(CAST(l_extendedprice AS DOUBLE) / 7)), sum(abs(l_partkey - l_suppkey)) FROM lineitem;
-- compound-interest
SELECT sum(power(1 + CAST(l_tax AS DOUBLE), l_linenumber)) FROM lineitem;
-- computed-rows
SELECT l_orderkey, l_extendedprice * (1 - l_discount) FROM lineitem WHERE l_linenumber = 7;
-- week-of-rows
SELECT * FROM lineitem WHERE l_shipdate BETWEEN DATE '1995-06-01' AND DATE '1995-06-07';
-- key-range
SELECT o_orderkey, o_comment FROM orders WHERE o_orderkey BETWEEN 3000000 AND 3100000;
-- top-computed
SELECT l_orderkey, l_linenumber FROM lineitem ORDER BY l_extendedprice * l_discount DESC, 1, 2 LIMIT 50;
-- top-of-many-ties
SELECT l_orderkey, l_linenumber FROM lineitem ORDER BY l_shipmode, l_quantity, 1, 2 LIMIT 1000;
-- top-wide
SELECT * FROM orders ORDER BY o_totalprice, o_orderkey LIMIT 5;
-- sort-by-date
SELECT o_orderkey FROM orders ORDER BY o_orderdate DESC, o_totalprice;
-- sort-costs
SELECT ps_partkey, ps_suppkey FROM partsupp ORDER BY ps_supplycost * ps_availqty;
-- sort-groups
SELECT o_custkey, sum(o_totalprice) AS s FROM orders GROUP BY 1 ORDER BY s;
-- rank-of-all
SELECT max(r) FROM (SELECT rank() OVER (ORDER BY o_totalprice) AS r FROM orders);
-- dense-rank
SELECT sum(r) FROM (SELECT dense_rank() OVER (PARTITION BY o_clerk ORDER BY o_orderdate) AS r FROM orders);
-- percent-rank
SELECT sum(r) FROM (SELECT percent_rank() OVER (PARTITION BY c_nationkey ORDER BY c_acctbal) AS r FROM customer);
-- next-order
SELECT count(*) FROM (SELECT o_totalprice, lead(o_totalprice) OVER (PARTITION BY o_custkey ORDER BY o_orderkey) AS n FROM orders) WHERE n > o_totalprice;
-- first-of-frame
SELECT sum(f) FROM (SELECT first_value(ps_availqty) OVER (PARTITION BY ps_suppkey ORDER BY ps_partkey) AS f FROM partsupp);
-- moving-maximum
SELECT sum(m) FROM (SELECT max(o_totalprice) OVER (ORDER BY o_orderkey ROWS BETWEEN 50 PRECEDING AND 50 FOLLOWING) AS m FROM orders);
-- trailing-month
SELECT max(s) FROM (SELECT sum(o_totalprice) OVER (PARTITION BY o_custkey ORDER BY o_orderdate RANGE BETWEEN INTERVAL '30 days' PRECEDING AND CURRENT ROW) AS s FROM orders);
-- window-of-groups
SELECT o_orderdate, sum(sum(o_totalprice)) OVER (ORDER BY o_orderdate) FROM orders GROUP BY 1;
-- two-windows
SELECT sum(a + b) FROM (SELECT row_number() OVER (PARTITION BY ps_partkey ORDER BY ps_suppkey) AS a, row_number() OVER (PARTITION BY ps_suppkey ORDER BY ps_partkey) AS b FROM partsupp);
-- above-group-mean
SELECT count(*) FROM (SELECT ps_availqty, avg(ps_availqty) OVER (PARTITION BY ps_suppkey) AS m FROM partsupp) WHERE ps_availqty > m;
-- qualify
SELECT o_clerk, o_orderkey FROM orders QUALIFY row_number() OVER (PARTITION BY o_clerk ORDER BY o_totalprice DESC, o_orderkey) <= 2;
-- new-status
SELECT count(*) FROM (SELECT o_orderstatus AS s, lag(o_orderstatus) OVER (PARTITION BY o_custkey ORDER BY o_orderdate, o_orderkey) AS p FROM orders) WHERE s <> p;
-- revenue-by-name
SELECT s_name, s_address, sum(l_extendedprice * (1 - l_discount)) FROM lineitem JOIN supplier ON l_suppkey = s_suppkey GROUP BY 1, 2;
-- revenue-by-part
SELECT p_partkey, p_name, p_type, sum(l_extendedprice * l_tax) FROM lineitem JOIN part ON l_partkey = p_partkey GROUP BY 1, 2, 3;
-- by-two-dimensions
SELECT p_brand, s_nationkey, sum(l_quantity) FROM lineitem JOIN part ON l_partkey = p_partkey JOIN supplier ON l_suppkey = s_suppkey GROUP BY 1, 2;
-- segment-by-year
SELECT c_mktsegment, extract(year FROM o_orderdate), count(*) FROM customer JOIN orders ON c_custkey = o_custkey GROUP BY 1, 2;
-- buyers-by-nation
SELECT n_name, count(DISTINCT o_custkey) FROM orders JOIN customer ON o_custkey = c_custkey JOIN nation ON c_nationkey = n_nationkey GROUP BY 1;
-- snowflake
SELECT r_name, sum(l_quantity) FROM region, nation, customer, orders, lineitem WHERE r_regionkey = n_regionkey AND n_nationkey = c_nationkey AND c_custkey = o_custkey AND o_orderkey = l_orderkey GROUP BY 1;
-- one-customer
SELECT p_name, l_quantity FROM lineitem, orders, part, customer WHERE l_orderkey = o_orderkey AND l_partkey = p_partkey AND o_custkey = c_custkey AND c_name = 'Customer#000004711';
-- late-shipments
SELECT o_orderpriority, count(*) FROM orders JOIN lineitem ON o_orderkey = l_orderkey AND l_shipdate > o_orderdate + INTERVAL '110 days' GROUP BY 1;
-- computed-key
SELECT count(*) FROM orders JOIN customer ON o_orderkey % 150000 = c_custkey - 1 WHERE c_acctbal > 0;
-- date-join
SELECT sum(n) FROM lineitem JOIN (SELECT o_orderdate, count(*) AS n FROM orders GROUP BY 1) ON l_shipdate = o_orderdate;
-- decimal-join
SELECT count(*) FROM customer JOIN supplier ON c_acctbal = s_acctbal;
-- lookup-list
SELECT speed, sum(l_quantity) FROM lineitem JOIN (VALUES ('AIR', 3), ('RAIL', 2), ('SHIP', 1), ('TRUCK', 2)) AS m(mode, speed) ON l_shipmode = mode GROUP BY 1;
-- clerk-join
SELECT count(*) FROM orders JOIN (SELECT o_clerk AS clerk, avg(o_totalprice) AS m FROM orders GROUP BY 1) ON o_clerk = clerk WHERE o_totalprice > 2 * m;
-- next-line
SELECT count(*) FROM lineitem a JOIN lineitem b ON a.l_orderkey = b.l_orderkey AND a.l_linenumber + 1 = b.l_linenumber WHERE a.l_quantity = b.l_quantity;
-- rival-suppliers
SELECT count(*) FROM partsupp a JOIN partsupp b ON a.ps_partkey = b.ps_partkey AND a.ps_supplycost < b.ps_supplycost;
-- null-safe-join
SELECT count(*) FROM orders JOIN customer ON nullif(o_custkey, 1) IS NOT DISTINCT FROM nullif(c_custkey, 1);
-- right-join
SELECT count(l_orderkey), count(*) FROM (SELECT * FROM lineitem WHERE l_quantity = 50) RIGHT JOIN part ON l_partkey = p_partkey;
-- left-join-chain
SELECT count(o_orderkey), count(l_partkey) FROM customer LEFT JOIN orders ON c_custkey = o_custkey AND o_orderstatus = 'P' LEFT JOIN lineitem ON o_orderkey = l_orderkey AND l_tax = 0;
-- missing-by-join
SELECT count(*) FROM part LEFT JOIN (SELECT DISTINCT l_partkey FROM lineitem WHERE l_shipdate < DATE '1992-06-01') ON p_partkey = l_partkey WHERE l_partkey IS NULL;
-- joined-summaries
SELECT sum(q * a) FROM (SELECT l_partkey, sum(l_quantity) AS q FROM lineitem GROUP BY 1) JOIN (SELECT ps_partkey, sum(ps_availqty) AS a FROM partsupp GROUP BY 1) ON l_partkey = ps_partkey;
-- cross-with-few
SELECT r_name, count(*) FROM orders CROSS JOIN region WHERE o_custkey % 5 <= r_regionkey GROUP BY 1;
-- richer-than
SELECT s_suppkey, count(*) FROM supplier JOIN customer ON c_acctbal > s_acctbal WHERE s_suppkey <= 100 GROUP BY 1;
-- top-after-join
SELECT c_name, o_totalprice FROM orders JOIN customer ON o_custkey = c_custkey ORDER BY o_totalprice DESC, 1 LIMIT 20;
-- nested-in
SELECT count(*) FROM orders WHERE o_orderkey IN (SELECT l_orderkey FROM lineitem WHERE l_partkey IN (SELECT p_partkey FROM part WHERE p_size = 1));
-- exists-unequal
SELECT count(*) FROM orders a WHERE EXISTS (SELECT 1 FROM orders b WHERE b.o_custkey = a.o_custkey AND b.o_totalprice > 3 * a.o_totalprice);
-- exists-or
SELECT count(*) FROM customer WHERE c_acctbal < 0 OR EXISTS (SELECT 1 FROM orders WHERE o_custkey = c_custkey AND o_totalprice > 400000);
-- latest-by-subquery
SELECT count(*) FROM orders a WHERE o_orderdate = (SELECT max(o_orderdate) FROM orders b WHERE b.o_custkey = a.o_custkey);
-- three-scalars
SELECT (SELECT avg(l_quantity) FROM lineitem WHERE l_tax = 0) AS a, (SELECT avg(l_quantity) FROM lineitem WHERE l_tax = 0.04) AS b, (SELECT avg(l_quantity) FROM lineitem WHERE l_tax = 0.08) AS c;
-- shared-summary
WITH s AS (SELECT l_suppkey, sum(l_extendedprice) AS r FROM lineitem GROUP BY 1) SELECT count(*) FROM s WHERE r > (SELECT avg(r) FROM s);
-- summary-by-two-filters
WITH s AS (SELECT o_custkey, o_orderstatus, sum(o_totalprice) AS t FROM orders GROUP BY 1, 2) SELECT count(*) FROM s a JOIN s b USING (o_custkey) WHERE a.o_orderstatus = 'O' AND b.o_orderstatus = 'F' AND a.t > b.t;
-- union-of-summaries
SELECT 'orders', count(*), sum(o_totalprice) FROM orders UNION ALL SELECT 'lines', count(*), sum(l_extendedprice) FROM lineitem UNION ALL SELECT 'stock', count(*), sum(ps_supplycost) FROM partsupp;
-- join-of-union
SELECT n_name, sum(b) FROM (SELECT c_nationkey AS k, c_acctbal AS b FROM customer UNION ALL SELECT s_nationkey, s_acctbal FROM supplier) JOIN nation ON k = n_nationkey GROUP BY 1;
-- funnel
SELECT count(*) FILTER (WHERE a), count(*) FILTER (WHERE a AND b) FROM (SELECT bool_or(l_shipmode = 'AIR') AS a, bool_or(l_returnflag = 'R') AS b FROM lineitem GROUP BY l_orderkey);
