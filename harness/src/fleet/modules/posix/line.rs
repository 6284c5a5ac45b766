//! A command line, taken out of the shell and the `become` that Ansible puts around it.

use super::file_name;

const MARKER: &str = "BECOME-SUCCESS-";
/// `su` has the most levels of quoting, three.
const DEEPEST: usize = 4;

#[derive(Debug, Default, PartialEq)]
pub struct Line {
    /// What `become` must print before Ansible sends anything more. The host asks for no password.
    pub marker: Option<String>,
    /// Who `become` turns into.
    pub(super) user: Option<String>,
    /// What the script sees if it is an ordinary command.
    pub(super) command: String,
    /// What is inside `/bin/sh -c`, in which Ansible sends everything but a `raw` task.
    pub(super) wrapped: Option<String>,
    /// The words of `wrapped`, without a `cd` and variables in front.
    pub(super) words: Vec<String>,
}

impl Line {
    pub fn read(command: &str) -> Self {
        let command = command.trim();
        let mut line = Self { command: command.to_owned(), ..Self::default() };
        if let Some([shell, flag, inside]) = shlex::split(command).as_deref()
            && shell.ends_with("sh")
            && flag == "-c"
        {
            // Older releases end each command in this way.
            line.wrapped = Some(inside.strip_suffix(" && sleep 0").unwrap_or(inside).trim().to_owned());
        }
        let outer = line.wrapped.as_deref().unwrap_or(command);
        if let Some((marker, inside)) = inside_become(outer, DEEPEST) {
            (line.marker, line.user) = (Some(marker), Some(become_user(outer)));
            line.wrapped = line.wrapped.map(|_| inside.clone());
            line.command = inside;
        }
        let words = line.wrapped.as_deref().and_then(shlex::split).unwrap_or_default();
        let has_cd = matches!(&words[..], [cd, _, and, ..] if cd == "cd" && and == "&&");
        let is_variable = |word: &String| word.split_once('=').is_some_and(|(name, _)| !name.contains('/'));
        line.words = words.into_iter().skip(if has_cd { 3 } else { 0 }).skip_while(is_variable).collect();
        line
    }

    /// Whether it is a bare Python, which reads its program from its input, as under pipelining.
    pub fn reads_program(&self) -> bool {
        let python = match &self.words[..] {
            [python] => python,
            [env, python] if file_name(env) == "env" => python,
            _ => return false,
        };
        file_name(python).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').ends_with("python")
    }
}

fn inside_become(text: &str, depth: usize) -> Option<(String, String)> {
    if depth == 0 || !text.contains(MARKER) {
        return None;
    }
    if let Some((marker, inside)) = text.strip_prefix("echo ").and_then(|rest| rest.split_once(" ; ")) {
        return marker.starts_with(MARKER).then(|| (marker.to_owned(), inside.trim().to_owned()));
    }
    inside_become(shlex::split(text)?.iter().find(|word| word.contains(MARKER))?, depth - 1)
}

fn become_user(text: &str) -> String {
    let words = shlex::split(text).unwrap_or_default();
    let is_su = words.first().is_some_and(|program| file_name(program) == "su");
    let user = words.windows(2).find_map(|pair| match pair {
        [flag, user] if flag == "-u" => Some(user),
        [user, flag] if is_su && flag == "-c" && file_name(user) != "su" && !user.starts_with('-') => {
            Some(user)
        }
        _ => None,
    });
    user.map_or("root", String::as_str).to_owned()
}
