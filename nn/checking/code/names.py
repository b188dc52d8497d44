"""What people call things: one pattern for each kind of name.

A name may choose how code is called, or which edit is tried first. It is never evidence of a bug.
"""

import re
from functools import cache

# Each of these is searched for in an identifier.
WEIGHT_NAME = re.compile(r"(?i:weight|bias|theta|θ)|^syn|^(?:[WUV]|[wb](?:[\d_]|[a-z]{0,2}$))")
BIAS_NAME = re.compile(r"bias|\bb(?:\d*|_\w+)$", re.IGNORECASE)
RATE_NAME = re.compile(r"(?<![a-z])(?:lr|eta)(?![a-z])|rate(?![a-z])|step_?size", re.IGNORECASE)
PENALTY_NAME = re.compile(r"lam|lmb|lmd|lbd|λ|reg|decay|l2", re.IGNORECASE)
ACTIVATION_NAME = re.compile(r"sigm|logistic|tanh|relu|softmax|activat|transfer", re.IGNORECASE)
DERIVATIVE_NAME = re.compile(r"prime|deriv|grad|back|delta|δ|^d_?(?:sig|tanh|relu)|_d(?:er)?$", re.IGNORECASE)
PREACTIVATION_NAME = re.compile(r"(?:^|[_.])(?:zs?|net|in|inputs?|sums?|raw)[\d_\[\]]*$", re.IGNORECASE)
GRADIENT_AFFIX = re.compile(
    r"^(?:d[jlec]_?d_?|dloss_?d_?|grad(?:ient)?s?_?|nabla_?|delta_?|d_?|g_?|∂|∇|Δ)|_?grad(?:ient)?s?$", re.I
)

_COUNT = "(?:n|num|nb|no|number|size|dim)(?:of)?"
_UNITS = "(?:layer)?(?:size|dims?|dimensions?|nodes|neurons|units|num|count|n|len|length)"
_DATA = "(?:train(?:ing)?(?:set)?|batch|data|list|arr|array|vec|vector|matrix|val(?:ue)?s?|sample)"

# Each pattern matches a whole name, in lower case and without underscores. The first match is the role.
_VARIABLE_ROLES = {
    "sizes": r"(?:layers?|net(?:work)?|nn)?"
    r"(?:sizes|dims|dimensions|structure|arch(?:itecture)?|topology|layout|shape)"
    r"|layers|layers?size|(?:neurons|nodes|units)(?:perlayer)?",
    "hidden_sizes": r"hidden(?:layers?)?(?:sizes|dims)|hiddenlayers",
    "input_size": rf"{_COUNT}(?:x|i|in|inputs?|features?)(?:{_UNITS})?"
    rf"|(?:i|in|inputs?){_UNITS}|infeatures|din",
    "hidden_size": rf"{_COUNT}(?:h|hid|hiddens?)\d?(?:{_UNITS})?\d?|(?:h|hid|hidden)\d?{_UNITS}\d?|hidden\d?",
    "output_size": rf"{_COUNT}(?:y|o|out|outputs?|labels?|class(?:es)?)(?:{_UNITS})?"
    rf"|(?:o|out|outputs?){_UNITS}|outfeatures",
    "example_count": rf"m|{_COUNT}(?:train(?:ing)?)?(?:examples|samples)|(?:mini)?batchsize",
    "epochs": rf"(?:{_COUNT}|max)?(?:train(?:ing)?)?(?:epochs?|iter(?:ation)?s?|steps|passes)",
    "learning_rate": r"lr|l(?:earn(?:ing)?)?rate|eta|stepsize",
    "coefficient": r"alpha|rate|step",  # a learning rate where it is required; with a default, anything
    "lam": r"l|(?:my|reg)?(?:lam|lamb|lambd|lambda|lamda|lamba|lmbda|lmbd|lmd|lmb|lbd|λ)"
    r"(?:a|reg|param|val(?:ue)?)?"
    r"|reg(?:ulari[sz]ation)?(?:param|strength|rate)?|l2|weightdecay",
    "keep_probability": r"keepprob",
    "activation": r"(?:hidden)?activation(?:name|type)?",
    "activations": r"(?:layers?)?activation(?:s|names|types|list)",
    "seed": r"(?:random)?seed|randomstate",
    "generator": r"rng|(?:random)?generator",
    "example": r"(?:train(?:ing)?)?(?:example|pair)",  # (x, y)
    "batch": r"(?:mini)?batch",  # a list of such pairs
    "inputs": rf"{_DATA}?(?:xs?|inputs?|features?|images?){_DATA}?|data|row|samples?",
    "targets": rf"{_DATA}?(?:ys?|targets?|labels?){_DATA}?|t|y(?:true|onehot|actual|real|target)|onehoty"
    r"|(?:expected|desired|true|target|actual|correct)(?:y|outputs?|labels?|values?)?"
    r"|training(?:set)?outputs?",
    "outputs": r"al|a\d|y(?:hat|pred(?:icted)?)|pred(?:ictions?|icted)?s?(?:outputs?)?"
    r"|(?:final)?outputs?|out|o|prob(?:abilitie)?s|scores|logits",
    "parameters": r"(?:nn|initial|flat)?(?:params?|parameters|thetas?|weights)|model|net(?:work)?|nn",
    "cache": r"(?:forward)?caches?|memory",
    "gradients": r"grads?|gradients?",
}

# Each pattern is searched for in a name in lower case and without underscores.
_FUNCTION_ROLES = {
    "initializer": r"init|^(?:random|create|make|build|gen)\w*(?:weights|param|net|model)",
    "forward": r"forward|fwd|fprop",
    "backward": r"back(?:ward|prop|pass|$)|bwd|bprop|^(?:compute|calc(?:ulate)?|get)?grad(?:ient)?s?$",
    "gradient": r"grad|back",
    "update": r"update|^step$|^apply|^optimi[sz]e$|^adjust",
    "reset": r"^(?:zero|reset|clear)grad(?:ient)?s?$",
    "train": r"train|^fit|^learn|descent|^sgd$",
    "cost": r"^(?!.*(?:deriv|prime|grad|delta|back|plot|hist|print|^d))"
    r".*(?:cost|loss|entropy|mse$|squared?error|^j$)",
    "predict": r"^predict|^call$|output$",
    "check": r"check|num(?:eric|grad)|approx",
}
_TEST_NAME = re.compile(r"(?<![a-z])test|Test")


@cache
def get_role(name: str) -> str | None:
    """What a parameter or a variable with this name conventionally holds."""
    spelling = name.lower().replace("_", "")
    return next((role for role, pattern in _VARIABLE_ROLES.items() if re.fullmatch(pattern, spelling)), None)


def has_function_role(name: str, *roles: str) -> bool:
    """Whether `name` is one that people give to a function with one of `roles`, and not to its test."""
    spelling = name.lower().replace("_", "")
    return not _TEST_NAME.search(name) and any(re.search(_FUNCTION_ROLES[role], spelling) for role in roles)
