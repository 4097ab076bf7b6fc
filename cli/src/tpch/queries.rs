//! The 22 queries, from `tpchgen`'s templates and the specification's validation parameters.

use tpchgen::q_and_a::queries::query;

pub const COUNT: u8 = 22;

/// What stands for `:1`, `:2` and so on, and the number of rows that are asked for.
fn parameters(number: u8) -> (&'static [&'static str], Option<usize>) {
    match number {
        1 => (&["90"], None),
        2 => (&["15", "BRASS", "EUROPE"], Some(100)),
        3 => (&["BUILDING", "1995-03-15"], Some(10)),
        4 => (&["1993-07-01"], None),
        5 => (&["ASIA", "1994-01-01"], None),
        6 => (&["1994-01-01", "0.06", "24"], None),
        7 => (&["FRANCE", "GERMANY"], None),
        8 => (&["BRAZIL", "AMERICA", "ECONOMY ANODIZED STEEL"], None),
        9 => (&["green"], None),
        10 => (&["1993-10-01"], Some(20)),
        11 => (&["GERMANY"], None),
        12 => (&["MAIL", "SHIP", "1994-01-01"], None),
        13 => (&["special", "requests"], None),
        14 => (&["1995-09-01"], None),
        15 => (&["1996-01-01"], None),
        16 => {
            (&["Brand#45", "MEDIUM POLISHED", "49", "14", "23", "45", "19", "3", "36", "9"], None)
        }
        17 => (&["Brand#23", "MED BOX"], None),
        18 => (&["300"], Some(100)),
        19 => (&["Brand#12", "Brand#23", "Brand#34", "1", "10", "20"], None),
        20 => (&["forest", "1994-01-01", "CANADA"], None),
        21 => (&["SAUDI ARABIA"], Some(100)),
        _ => (&["13", "31", "23", "29", "30", "18", "17"], None),
    }
}

/// Query `number`, as one statement.
pub fn text(number: u8, scale: f64) -> String {
    let (values, limit) = parameters(number);
    let mut text =
        query(number.into()).unwrap_or_default().replace(" day (3)", " day").replace(":s", "0");
    for (index, value) in values.iter().enumerate().rev() {
        text = text.replace(&format!(":{}", index + 1), value);
    }
    // Query 11's fraction is the one parameter that follows the scale.
    text = text.replace(":2", &format!("{:.10}", 0.0001 / scale));
    let limit = limit.map(|rows| format!(" limit {rows}")).unwrap_or_default();
    let statements: Vec<_> = text.split(';').map(str::trim).collect();
    // Query 15 makes and drops a view around its own, which the specification lets be a WITH.
    match statements[0].strip_prefix("create view").and_then(|view| view.split_once(" as")) {
        Some((name, view)) => format!("with{name} as ({view}) {}", statements[1]),
        None => statements[0].to_owned() + &limit,
    }
}
