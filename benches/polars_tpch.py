"""TPC-H in Polars' lazy API. Each join takes the next table in the SQL that it has a key for."""

import re
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

import polars as pl
from polars import LazyFrame, col

PRICE = col("l_extendedprice") * (1 - col("l_discount"))
REVENUE = PRICE.sum().alias("revenue")
IS_LATE = col("l_commitdate") < col("l_receiptdate")


def during(column: str, year: int, month: int = 1, months: int = 12) -> pl.Expr:
    years, last = divmod(month - 1 + months, 12)
    return col(column).is_between(date(year, month, 1), date(year + years, last + 1, 1), "left")


def join(
    left: LazyFrame,
    right: LazyFrame,
    how: Literal["inner", "left", "semi", "anti"] = "inner",
    **keys: str,
) -> LazyFrame:
    """Joins on `left_key="right_key"`. The right keys are not in the result."""
    return left.join(right, how=how, left_on=list(keys), right_on=list(keys.values()))


def order(frame: LazyFrame, *keys: str) -> LazyFrame:
    """A key that starts with a minus sign descends."""
    descending = [key.startswith("-") for key in keys]
    return frame.sort([key.lstrip("-") for key in keys], descending=descending)


@dataclass
class Tpch:
    sql: str
    customer: LazyFrame
    lineitem: LazyFrame
    nation: LazyFrame
    orders: LazyFrame
    part: LazyFrame
    partsupp: LazyFrame
    region: LazyFrame
    supplier: LazyFrame

    def nation_named(self, name: str) -> LazyFrame:
        return self.nation.filter(n_name=name)

    def nation_as(self, name: str) -> LazyFrame:
        return self.nation.select("n_nationkey", col("n_name").alias(name))

    def q01(self) -> LazyFrame:
        return (
            self.lineitem.filter(col("l_shipdate") <= date(1998, 12, 1) - timedelta(90))
            .group_by("l_returnflag", "l_linestatus")
            .agg(
                sum_qty=col("l_quantity").sum(),
                sum_base_price=col("l_extendedprice").sum(),
                sum_disc_price=PRICE.sum(),
                sum_charge=(PRICE * (1 + col("l_tax"))).sum(),
                avg_qty=col("l_quantity").mean(),
                avg_price=col("l_extendedprice").mean(),
                avg_disc=col("l_discount").mean(),
                count_order=pl.len(),
            )
            .sort("l_returnflag", "l_linestatus")
        )

    def q02(self) -> LazyFrame:
        cost, contact = col("ps_supplycost"), ["s_address", "s_phone", "s_comment"]
        return (
            self.part.filter(col("p_type").str.ends_with("BRASS"), p_size=15)
            .pipe(join, self.partsupp, p_partkey="ps_partkey")
            .pipe(join, self.supplier, ps_suppkey="s_suppkey")
            .pipe(join, self.nation, s_nationkey="n_nationkey")
            .pipe(join, self.region.filter(r_name="EUROPE"), n_regionkey="r_regionkey")
            .filter(cost == cost.min().over("p_partkey"))
            .select("s_acctbal", "s_name", "n_name", "p_partkey", "p_mfgr", *contact)
            .pipe(order, "-s_acctbal", "n_name", "s_name", "p_partkey")
            .head(100)
        )

    def q03(self) -> LazyFrame:
        day = date(1995, 3, 15)
        return (
            self.customer.filter(c_mktsegment="BUILDING")
            .pipe(join, self.orders.filter(col("o_orderdate") < day), c_custkey="o_custkey")
            .pipe(join, self.lineitem.filter(col("l_shipdate") > day), o_orderkey="l_orderkey")
            .group_by("o_orderkey", "o_orderdate", "o_shippriority")
            .agg(REVENUE)
            .select(
                col("o_orderkey").alias("l_orderkey"), "revenue", "o_orderdate", "o_shippriority"
            )
            .pipe(order, "-revenue", "o_orderdate")
            .head(10)
        )

    def q04(self) -> LazyFrame:
        return (
            self.orders.filter(during("o_orderdate", 1993, 7, months=3))
            .pipe(join, self.lineitem.filter(IS_LATE), "semi", o_orderkey="l_orderkey")
            .group_by("o_orderpriority")
            .len("order_count")
            .sort("o_orderpriority")
        )

    def q05(self) -> LazyFrame:
        orders = self.orders.filter(during("o_orderdate", 1994))
        return (
            join(self.customer, orders, c_custkey="o_custkey")
            .pipe(join, self.lineitem, o_orderkey="l_orderkey")
            .pipe(join, self.supplier, l_suppkey="s_suppkey", c_nationkey="s_nationkey")
            .pipe(join, self.nation, c_nationkey="n_nationkey")
            .pipe(join, self.region.filter(r_name="ASIA"), n_regionkey="r_regionkey")
            .group_by("n_name")
            .agg(REVENUE)
            .pipe(order, "-revenue")
        )

    def q06(self) -> LazyFrame:
        return self.lineitem.filter(
            during("l_shipdate", 1994),
            col("l_discount").is_between(0.05, 0.07),
            col("l_quantity") < 24,
        ).select(revenue=(col("l_extendedprice") * col("l_discount")).sum())

    def q07(self) -> LazyFrame:
        def nations(name: str) -> LazyFrame:
            return self.nation_as(name).filter(col(name).is_in(["FRANCE", "GERMANY"]))

        lines = self.lineitem.filter(during("l_shipdate", 1995, months=24))
        return (
            join(self.supplier, lines, s_suppkey="l_suppkey")
            .pipe(join, self.orders, l_orderkey="o_orderkey")
            .pipe(join, self.customer, o_custkey="c_custkey")
            .pipe(join, nations("supp_nation"), s_nationkey="n_nationkey")
            .pipe(join, nations("cust_nation"), c_nationkey="n_nationkey")
            .filter(col("supp_nation") != col("cust_nation"))
            .group_by("supp_nation", "cust_nation", l_year=col("l_shipdate").dt.year())
            .agg(REVENUE)
            .sort("supp_nation", "cust_nation", "l_year")
        )

    def q08(self) -> LazyFrame:
        orders = self.orders.filter(during("o_orderdate", 1995, months=24))
        brazilian = pl.when(nation="BRAZIL").then(PRICE).otherwise(0)
        return (
            self.part.filter(p_type="ECONOMY ANODIZED STEEL")
            .pipe(join, self.lineitem, p_partkey="l_partkey")
            .pipe(join, self.supplier, l_suppkey="s_suppkey")
            .pipe(join, orders, l_orderkey="o_orderkey")
            .pipe(join, self.customer, o_custkey="c_custkey")
            .pipe(join, self.nation, c_nationkey="n_nationkey")
            .pipe(join, self.nation_as("nation"), s_nationkey="n_nationkey")
            .pipe(join, self.region.filter(r_name="AMERICA"), n_regionkey="r_regionkey")
            .group_by(o_year=col("o_orderdate").dt.year())
            .agg(mkt_share=brazilian.sum() / PRICE.sum())
            .sort("o_year")
        )

    def q09(self) -> LazyFrame:
        return (
            self.part.filter(col("p_name").str.contains("green", literal=True))
            .pipe(join, self.lineitem, p_partkey="l_partkey")
            .pipe(join, self.supplier, l_suppkey="s_suppkey")
            .pipe(join, self.partsupp, l_suppkey="ps_suppkey", p_partkey="ps_partkey")
            .pipe(join, self.orders, l_orderkey="o_orderkey")
            .pipe(join, self.nation_as("nation"), s_nationkey="n_nationkey")
            .group_by("nation", o_year=col("o_orderdate").dt.year())
            .agg(sum_profit=(PRICE - col("ps_supplycost") * col("l_quantity")).sum())
            .pipe(order, "nation", "-o_year")
        )

    def q10(self) -> LazyFrame:
        orders = self.orders.filter(during("o_orderdate", 1993, 10, months=3))
        details = ["c_acctbal", "n_name", "c_address", "c_phone", "c_comment"]
        return (
            join(self.customer, orders, c_custkey="o_custkey")
            .pipe(join, self.lineitem.filter(l_returnflag="R"), o_orderkey="l_orderkey")
            .pipe(join, self.nation, c_nationkey="n_nationkey")
            .group_by("c_custkey", "c_name", *details)
            .agg(REVENUE)
            .select("c_custkey", "c_name", "revenue", *details)
            .pipe(order, "-revenue")
            .head(20)
        )

    def q11(self) -> LazyFrame:
        # The only parameter that depends on the scale.
        [fraction] = re.findall(r"\* (\d+\.\d+)", self.sql)
        return (
            join(self.partsupp, self.supplier, ps_suppkey="s_suppkey")
            .pipe(join, self.nation_named("GERMANY"), s_nationkey="n_nationkey")
            .group_by("ps_partkey")
            .agg(value=(col("ps_supplycost") * col("ps_availqty")).sum())
            .filter(col("value") > col("value").sum() * float(fraction))
            .pipe(order, "-value")
        )

    def q12(self) -> LazyFrame:
        is_high = col("o_orderpriority").is_in(["1-URGENT", "2-HIGH"])
        lines = self.lineitem.filter(
            col("l_shipmode").is_in(["MAIL", "SHIP"]),
            IS_LATE,
            col("l_shipdate") < col("l_commitdate"),
            during("l_receiptdate", 1994),
        )
        return (
            join(self.orders, lines, o_orderkey="l_orderkey")
            .group_by("l_shipmode")
            .agg(high_line_count=is_high.sum(), low_line_count=(~is_high).sum())
            .sort("l_shipmode")
        )

    def q13(self) -> LazyFrame:
        orders = self.orders.filter(~col("o_comment").str.contains("special.*requests"))
        return (
            join(self.customer, orders, "left", c_custkey="o_custkey")
            .group_by("c_custkey")
            .agg(c_count=col("o_orderkey").count())
            .group_by("c_count")
            .len("custdist")
            .pipe(order, "-custdist", "-c_count")
        )

    def q14(self) -> LazyFrame:
        promoted = pl.when(col("p_type").str.starts_with("PROMO")).then(PRICE).otherwise(0)
        return (
            self.lineitem.filter(during("l_shipdate", 1995, 9, months=1))
            .pipe(join, self.part, l_partkey="p_partkey")
            .select(promo_revenue=100 * promoted.sum() / PRICE.sum())
        )

    def q15(self) -> LazyFrame:
        best = (
            self.lineitem.filter(during("l_shipdate", 1996, months=3))
            .group_by("l_suppkey")
            .agg(total_revenue=PRICE.sum())
            .filter(col("total_revenue") == col("total_revenue").max())
        )
        return (
            join(self.supplier, best, s_suppkey="l_suppkey")
            .select("s_suppkey", "s_name", "s_address", "s_phone", "total_revenue")
            .sort("s_suppkey")
        )

    def q16(self) -> LazyFrame:
        parts = self.part.filter(
            col("p_brand") != "Brand#45",
            ~col("p_type").str.starts_with("MEDIUM POLISHED"),
            col("p_size").is_in([49, 14, 23, 45, 19, 3, 36, 9]),
        )
        blamed = self.supplier.filter(col("s_comment").str.contains("Customer.*Complaints"))
        return (
            join(self.partsupp, parts, ps_partkey="p_partkey")
            .pipe(join, blamed, "anti", ps_suppkey="s_suppkey")
            .group_by("p_brand", "p_type", "p_size")
            .agg(supplier_cnt=col("ps_suppkey").n_unique())
            .pipe(order, "-supplier_cnt", "p_brand", "p_type", "p_size")
        )

    def q17(self) -> LazyFrame:
        parts = self.part.filter(p_brand="Brand#23", p_container="MED BOX")
        return (
            join(self.lineitem, parts, l_partkey="p_partkey")
            # No float is 0.2, so multiply the other side.
            .filter(5 * col("l_quantity") < col("l_quantity").mean().over("l_partkey"))
            .select(avg_yearly=col("l_extendedprice").sum() / 7)
        )

    def q18(self) -> LazyFrame:
        quantity = col("l_quantity")
        large = self.lineitem.group_by("l_orderkey").agg(quantity.sum()).filter(quantity > 300)
        orders = join(self.orders, large, "semi", o_orderkey="l_orderkey")
        return (
            join(self.customer, orders, c_custkey="o_custkey")
            .pipe(join, self.lineitem, o_orderkey="l_orderkey")
            .group_by("c_name", "c_custkey", "o_orderkey", "o_orderdate", "o_totalprice")
            .agg(quantity.sum())
            .pipe(order, "-o_totalprice", "o_orderdate")
            .head(100)
        )

    def q19(self) -> LazyFrame:
        def offer(brand: int, size: str, containers: str, least: int, largest: int) -> pl.Expr:
            return (
                (col("p_brand") == f"Brand#{brand}")
                & col("p_container").is_in([f"{size} {kind}" for kind in containers.split()])
                & col("l_quantity").is_between(least, least + 10)
                & col("p_size").is_between(1, largest)
            )

        by_air = col("l_shipmode").is_in(["AIR", "AIR REG"])
        return (
            self.lineitem.filter(by_air, l_shipinstruct="DELIVER IN PERSON")
            .pipe(join, self.part, l_partkey="p_partkey")
            .filter(
                offer(12, "SM", "CASE BOX PACK PKG", 1, 5)
                | offer(23, "MED", "BAG BOX PKG PACK", 10, 10)
                | offer(34, "LG", "CASE BOX PACK PKG", 20, 15)
            )
            .select(REVENUE)
        )

    def q20(self) -> LazyFrame:
        parts = self.part.filter(col("p_name").str.starts_with("forest"))
        shipped = (
            self.lineitem.filter(during("l_shipdate", 1994))
            .group_by("l_partkey", "l_suppkey")
            .agg(col("l_quantity").sum())
        )
        excess = (
            join(self.partsupp, parts, "semi", ps_partkey="p_partkey")
            .pipe(join, shipped, ps_partkey="l_partkey", ps_suppkey="l_suppkey")
            .filter(col("ps_availqty") > 0.5 * col("l_quantity"))
        )
        return (
            join(self.supplier, self.nation_named("CANADA"), s_nationkey="n_nationkey")
            .pipe(join, excess, "semi", s_suppkey="ps_suppkey")
            .select("s_name", "s_address")
            .sort("s_name")
        )

    def q21(self) -> LazyFrame:
        def shared(lines: LazyFrame) -> LazyFrame:
            """The orders whose lines come from more than one supplier."""
            key = col("l_suppkey")
            ends = lines.group_by("l_orderkey").agg(least=key.min(), most=key.max())
            return ends.filter(col("least") != col("most"))

        late = self.lineitem.filter(IS_LATE)
        return (
            join(self.supplier, late, s_suppkey="l_suppkey")
            .pipe(join, self.orders.filter(o_orderstatus="F"), l_orderkey="o_orderkey")
            .pipe(join, self.nation_named("SAUDI ARABIA"), s_nationkey="n_nationkey")
            .pipe(join, shared(self.lineitem), "semi", l_orderkey="l_orderkey")
            .pipe(join, shared(late), "anti", l_orderkey="l_orderkey")
            .group_by("s_name")
            .len("numwait")
            .pipe(order, "-numwait", "s_name")
            .head(100)
        )

    def q22(self) -> LazyFrame:
        balance = col("c_acctbal")
        return (
            self.customer.with_columns(cntrycode=col("c_phone").str.head(2))
            .filter(col("cntrycode").is_in(["13", "31", "23", "29", "30", "18", "17"]))
            .filter(balance > balance.filter(balance > 0).mean())
            .pipe(join, self.orders, "anti", c_custkey="o_custkey")
            .group_by("cntrycode")
            .agg(numcust=pl.len(), totacctbal=balance.sum())
            .sort("cntrycode")
        )
