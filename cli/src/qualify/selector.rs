//! Reads a label selector as kubectl takes it.

use railkeeper_core::labels::{NodeSelector, Operator, Requirement};

pub fn parse(text: &str) -> Result<NodeSelector, String> {
    let mut depth = 0;
    let is_between_terms = |letter: char| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        letter == ',' && depth == 0
    };
    let read = |term: &str| {
        requirement(term.trim()).ok_or_else(|| {
            format!("{term:?} is not a condition such as rack=12, rack!=12, 'rack in (11,12)', gpu or '!gpu'")
        })
    };
    // An empty one is refused, because it is most likely a variable that was not set, and would take every node.
    let match_expressions = text.split(is_between_terms).map(read).collect::<Result<_, _>>()?;
    Ok(NodeSelector { match_expressions, ..NodeSelector::default() })
}

fn requirement(term: &str) -> Option<Requirement> {
    let (key, operator, values) = if let Some((head, list)) = term.split_once('(') {
        let (key, operator) = match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => (key, Operator::In),
            [key, "notin"] => (key, Operator::NotIn),
            _ => return None,
        };
        (key, operator, list.strip_suffix(')')?.split(',').collect())
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, Operator::NotIn, vec![value])
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        (key, Operator::In, vec![value])
    } else if let Some(key) = term.strip_prefix('!') {
        (key, Operator::DoesNotExist, Vec::new())
    } else {
        (term, Operator::Exists, Vec::new())
    };
    let word = |text: &str| {
        let text = text.trim();
        text.chars().all(|it| it.is_ascii_alphanumeric() || "-_./".contains(it)).then(|| text.to_owned())
    };
    let key = word(key).filter(|key| !key.is_empty())?;
    Some(Requirement { key, operator, values: values.into_iter().map(word).collect::<Option<_>>()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_takes_what_kubectl_would() {
        let labels =
            [("rack", "12"), ("example.com/role", "")].map(|(key, value)| (key.into(), value.into())).into();
        for (text, matches) in [
            ("rack=12", true),
            (" rack == 12 , example.com/role=", true),
            ("rack=12,rack=13", false),
            ("rack!=12", false),
            ("row!=1", true),
            ("rack in (11, 12),!row", true),
            ("rack notin(11,12)", false),
            ("rack,row", false),
        ] {
            assert_eq!(parse(text).unwrap().matches(&labels), matches, "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused_and_so_is_nothing() {
        for text in
            ["", " ", "rack=12,", "=12", "rack 12", "rack in (12", "rack>3", "rack: 12", "a=b=c", "a at (1)"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
