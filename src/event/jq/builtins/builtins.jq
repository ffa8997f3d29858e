# Deleting keeps the order of the other keys, which jaq's own del does not.
def delpaths($paths): without_paths($paths);
def del(f): delpaths([path(f)]);

def join($separator): joined_by($separator);

# No value is deep enough for a longer path, and jaq takes stack for each step of one.
def getpath($path):
  if ($path | length) > 144 then error("a value nests deeper than 128 levels") end
  | reduce $path[] as $step (.; .[$step]);
def setpath($path; $new): getpath($path) = $new;

# jaq's own takes a great deal of stack for each level.
def flatten($levels): reduce range([$levels, 144] | min) as $level (.; [.[] | if isarray then .[] end]);

# Parts of jq that jaq lacks.
def IN(options): . as $wanted | any(options; . == $wanted);
def IN(items; options): any(items == options; .);
def INDEX(items; name): reduce items as $item ({}; .[$item | name | tostring] = $item);
def INDEX(name): INDEX(.[]; name);
def @csv: map(if isstring then "\"\(. / "\"" | join("\"\""))\"" elif . == null then "" end) | join(",");
def @tsv:
  def escape($from; $to): . / $from | join($to);
  map(
    if isstring
    then escape("\\"; "\\\\") | escape("\t"; "\\t") | escape("\n"; "\\n") | escape("\r"; "\\r")
    elif . == null then ""
    end
  ) | join("\t");
