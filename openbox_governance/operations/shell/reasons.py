"""Why a part of a script is unknown, and the way out. A refusal ends with one of these."""

# Why a command is unknown.
UNCERTAIN = "The script has a syntax error, or syntax that cannot be read with certainty. Write it more plainly."
TOO_LARGE = "The script is too long or too complex to be read. Split it into smaller ones."
TOO_DEEP = "The script is nested too deeply to be read. Write it with fewer levels."
COMPUTED = "A program's name or a script is only known when the command runs. Write it out in full."
IN_A_FILE = "The commands in a script file are not read. Pass them to the shell with -c."
ON_INPUT = "A shell reads a script from its standard input, and that text is not seen. Pass it to the shell with -c."
IN_A_VARIABLE = "The script may run text as a command, through arithmetic, an alias or a shell setting. Leave that out."
MAY_BECOME_ACTIONS = "An unquoted variable or pattern among the arguments of find may become -exec. Quote it."
MAY_BE_AN_ACTION = "An argument of find that is only known when it runs may be -exec. Start it with ./ or write it out."

# Why a path is unknown.
COMPUTED_PATH = "The path of a redirection is only known when the script runs. Write it out in full."
OWN_PATH = "The path of a redirection goes through the shell's own descriptors or directory. Name the file itself."
RELATIVE_PATH = (
    "The path of a redirection is relative, and the shell's directory is not known there, as after a sourced file "
    "or a cd to a variable. Write it as an absolute path."
)
AFTER_A_LINK = "The script runs ln, which may change where a redirection leads. Make the link in a call of its own."
UNDER_A_NEW_ROOT = "The path of a redirection is under another root directory. Redirect outside chroot."
