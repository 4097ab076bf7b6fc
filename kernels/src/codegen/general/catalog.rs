//! Finds the kernel of each primitive.
//!
//! Common primitives are listed in two generated files, and are built in bundles as part of the library, which
//! spares the compiler the headers for all but one of them. Any other is a kernel of its own, which is
//! built when it is first needed. So the lists decide only how soon a query starts, and never its result.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use itertools::Itertools;

use super::cutter::Statement;
use super::{Call, common_fields};
use crate::device::{Outline, Source, header};

/// An exit waits for the bundle that is being built, so each should take well under a second.
const MAX_BUNDLED: usize = 12;
/// Functions with headers of their own are larger.
const MAX_BUNDLED_CALLS: usize = 4;

/// In a list, this comes between a primitive and the headers that it needs.
const BEFORE_HEADERS: &str = " // ";

/// The primitives of the usual operators and types, and then those of other types and of functions.
pub(crate) static CORE_PRIMITIVES: LazyLock<Bundles> =
    LazyLock::new(|| Bundles::of(&header("core_primitives.cuh")));
pub(crate) static OTHER_PRIMITIVES: LazyLock<Bundles> =
    LazyLock::new(|| Bundles::of(&header("other_primitives.cuh")));

#[derive(Default)]
pub(crate) struct Bundles {
    pub sources: Vec<Arc<Source>>,
    /// The number of each line's source, and its variant there.
    places: HashMap<String, (usize, usize)>,
}

fn split(line: &str) -> (&str, &str) {
    line.split_once(BEFORE_HEADERS).unwrap_or((line, ""))
}

impl Bundles {
    fn of(list: &str) -> Self {
        let (lines, mut all) =
            (list.lines().filter(|line| !line.starts_with("//")), Self::default());
        for alike in lines.collect_vec().chunk_by(|a, b| split(a).1 == split(b).1) {
            let is_common = split(alike[0]).1.is_empty();
            for bundle in alike.chunks(if is_common { MAX_BUNDLED } else { MAX_BUNDLED_CALLS }) {
                let places = bundle.iter().enumerate();
                let number = all.sources.len();
                all.places.extend(places.map(|(variant, &line)| (line.into(), (number, variant))));
                all.sources.push(source_of(bundle, BTreeSet::new()));
            }
        }
        all
    }

    fn find(&self, line: &str) -> Option<(Arc<Source>, usize)> {
        self.places.get(line).map(|&(number, variant)| (self.sources[number].clone(), variant))
    }
}

/// The `lines` need the same headers.
fn source_of(lines: &[&str], definitions: BTreeSet<Arc<str>>) -> Arc<Source> {
    let (fields, words) = common_fields();
    let cases = lines.iter().enumerate();
    let cases = cases
        .map(|(variant, line)| format!("            case {variant}: {} break;\n", split(line).0));
    let headers = split(lines[0]).1.split_whitespace().chain(["primitive.cuh"]);
    Arc::new(Source::new(Outline {
        headers: headers.map(String::from).collect(),
        definitions,
        entry: "primitives",
        members: format!(
            "{fields}    DEVICE void run(Segment rows) const {{\n        switch (variant) {{\n{}        }}\n    }}\n",
            cases.format("")
        ),
        words,
        variants: lines.len(),
        // Only a function's own loops are likely to need more registers.
        is_wide: lines.iter().any(|line| line.starts_with("each_row<false>")),
        takes_parts: false,
    }))
}

pub(super) fn call_of(statement: Statement) -> Call {
    let Statement { text, includes, operands, is_selected, has_atomics, .. } = statement;
    let headers = includes.iter().map(|include| include.header).sorted().dedup().join(" ");
    let line = if headers.is_empty() { text } else { format!("{text}{BEFORE_HEADERS}{headers}") };
    let listed = CORE_PRIMITIVES.find(&line).or_else(|| OTHER_PRIMITIVES.find(&line));
    let (source, variant) = listed.unwrap_or_else(|| {
        log::debug!("the library lacks {line}");
        let definitions = includes.into_iter().filter_map(|include| include.definition);
        (source_of(&[&line], definitions.collect()), 0)
    });
    #[cfg(feature = "testing")]
    crate::codegen::recording::record(line);
    Call { source, variant, operands, is_selected, has_atomics }
}
