//! Holds the source to the order of imports that `docs/architecture.md` gives.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use regex::Regex;

/// A module may import only those before it.
const ORDER: [&str; 20] = [
    "ffi",
    "threads",
    "runtime",
    "record",
    "trace",
    "backoff",
    "verdict",
    "event",
    "telemetry",
    "engine",
    "config",
    "http",
    "duraton",
    "registry",
    "shaper",
    "kafka",
    "login",
    "admin",
    "commands",
    "cli",
];

/// What the modules of each list must not name, even where the order allows it.
const UNKNOWN: [(&[&str], &str); 6] = [
    (&["engine", "event", "telemetry"], r"\b(rdkafka|ureq)::"),
    (
        &["engine"],
        concat!(
            r"Instant::now|\.elapsed\(\)|\bthread::|threads::(spawn|lock)|rand::rng\b|Condvar",
            r"|\.(recv|recv_timeout|recv_deadline|lock)\(",
        ),
    ),
    (
        &["http", "duraton", "registry", "shaper", "kafka", "login", "admin"],
        r"crate::config::(\{[^}]*\b)?Config\b",
    ),
    (&["kafka"], r"crate::(http|duraton|registry|shaper)\b|\bureq::"),
    (&["registry"], r"crate::duraton\b"),
    (&["duraton", "registry", "shaper", "http", "config", "admin", "commands"], r"\brdkafka::"),
];

/// A module's path from the crate's root, or an item's.
type Name = Vec<String>;

fn regex(pattern: &str) -> Regex {
    // Word boundaries in ASCII keep an unoptimised search quick.
    Regex::new(&pattern.replace(r"\b", r"(?-u:\b)").replace(r"\w", "[[:word:]]")).unwrap()
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Each file's code, without comments, strings and tests.
fn sources() -> BTreeMap<Name, String> {
    fn files(directory: &Path) -> Vec<PathBuf> {
        let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
        let paths = paths.filter(|path| path.file_stem().unwrap() != "tests");
        paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
    }
    let root = Path::new(&env::var_os("CARGO_MANIFEST_DIR").unwrap()).join("src");
    let prose = regex(r##"(?s)//[^\n]*|'\\?"'|r#".*?"#|\br"[^"]*"|"(\\.|[^"\\])*""##);
    let tests = regex(r"(?ms)^#\[cfg\(test\)\]\nmod \w+(;| \{.*?^\})");
    let source = |file: PathBuf| {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        let name = path.iter().map(|part| part.to_str().unwrap().to_owned());
        let code = prose.replace_all(&fs::read_to_string(&file).unwrap(), "").into_owned();
        (name.filter(|part| part != "mod").collect(), tests.replace_all(&code, "").into_owned())
    };
    let rust = files(&root).into_iter().filter(|file| file.extension().unwrap() == "rs");
    let sources: BTreeMap<Name, String> = rust.map(source).collect();
    assert!(sources.len() > 50);
    sources
}

/// The paths that `code` names, with each `a::{b, c}` spelt out, as the crate's root would.
fn paths(module: &Name, code: &str, sources: &BTreeMap<Name, String>) -> Vec<Name> {
    static GROUP: LazyLock<Regex> = LazyLock::new(|| regex(r"((?:\w+::)+)\{([^{}]*)\}"));
    let spell_out = |found: &regex::Captures| {
        let items = found[2].split(',').map(str::trim).filter(|item| !item.is_empty());
        items.map(|item| format!("{}{item}", &found[1])).collect::<Vec<_>>().join(",")
    };
    let mut statements: Vec<String> = code.split(';').map(str::to_owned).collect();
    for statement in &mut statements {
        while statement.contains("::{") {
            *statement = GROUP.replace_all(statement, spell_out).into_owned();
        }
    }
    let absolute = |path: &str| {
        let parts: Vec<String> = path.split("::").map(str::to_owned).collect();
        let up = parts.iter().take_while(|part| *part == "super").count();
        match parts[0].as_str() {
            "crate" => Some(parts[1..].to_vec()),
            "super" => Some([&module[..module.len() - up], &parts[up..]].concat()),
            _ => Some([&module[..], &parts].concat())
                .filter(|child| sources.contains_key(&child[..=module.len()])),
        }
    };
    let words = statements.iter().flat_map(|it| it.split(|c| !is_in_word(c) && c != ':'));
    words.filter(|word| word.contains("::")).filter_map(absolute).collect()
}

/// For each file, the files that define what it uses. To pass a name on is not to use it.
fn imports() -> BTreeMap<Name, BTreeSet<Name>> {
    let sources = sources();
    let passing_on = regex(r"(?m)^pub(\(\w+\))? use [^;]*;");
    let passed_on = |(module, code): (&Name, &String)| {
        let lines: String = passing_on.find_iter(code).map(|found| found.as_str()).collect();
        (module.clone(), paths(module, &lines, &sources))
    };
    let passed_on: BTreeMap<Name, Vec<Name>> = sources.iter().map(passed_on).collect();
    let home = |mut path: Name| loop {
        let depth = (1..=path.len()).rfind(|depth| sources.contains_key(&path[..*depth]))?;
        let origins = &passed_on[&path[..depth]];
        match origins.iter().find(|origin| origin.last() == path.get(depth)) {
            Some(origin) => path = origin.clone(),
            None => return Some(path[..depth].to_vec()),
        }
    };
    let used = |(module, code): (&Name, &String)| {
        let code = passing_on.replace_all(code, "");
        let words: BTreeSet<&str> = code.split(|c| !is_in_word(c)).collect();
        let own = passed_on[module].iter().filter(|it| words.contains(it.last().unwrap().as_str()));
        let all = paths(module, &code, &sources).into_iter().chain(own.cloned());
        (module.clone(), all.filter_map(home).filter(|home| home != module).collect())
    };
    sources.iter().map(used).collect()
}

#[test]
fn modules_import_in_one_order_and_files_in_no_circle() {
    let mut imports = imports();
    assert!(imports.values().map(BTreeSet::len).sum::<usize>() > imports.len());
    imports.retain(|file, _| !["lib", "main"].contains(&file[0].as_str()));
    let rank = |file: &Name| ORDER.iter().position(|module| *module == file[0]);
    let mut faults = Vec::new();
    for (file, used) in &imports {
        let later = used.iter().filter(|it| rank(file).is_none() || rank(it) > rank(file));
        faults.extend(later.map(|it| format!("{} imports {}", file.join("/"), it.join("/"))));

        // Breadth first, so that the circle shown is a shortest one.
        let (mut ways, mut next) = (vec![vec![file]], 0);
        while let Some(way) = ways.get(next).cloned() {
            next += 1;
            let onward = imports.get(way[way.len() - 1]).into_iter().flatten();
            if onward.clone().any(|it| it == file) {
                let way: Vec<String> = way.iter().map(|it| it.join("/")).collect();
                faults.push(format!("a circle: {}", way.join(" -> ")));
                break;
            }
            for it in onward {
                if ways.iter().all(|known| known[known.len() - 1] != it) {
                    ways.push([&way[..], &[it]].concat());
                }
            }
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn no_module_names_what_it_must_not_know() {
    let (sources, mut faults) = (sources(), Vec::new());
    let mut forbid = |pattern: &str, applies: &dyn Fn(&Name) -> bool| {
        let pattern = regex(pattern);
        for (file, code) in sources.iter().filter(|(file, _)| applies(file)) {
            let found = pattern.find(code).map(|found| found.as_str());
            faults.extend(found.map(|found| format!("{} names {found}", file.join("/"))));
        }
    };
    for (modules, pattern) in UNKNOWN {
        forbid(pattern, &|file| modules.contains(&file[0].as_str()));
    }
    forbid(r"\bprocess::exit\b|\bExitCode\b|\bprint(ln)?!", &|_| true);
    forbid(r"\bunsafe\b", &|file| file.iter().all(|part| part != "ffi"));
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}
