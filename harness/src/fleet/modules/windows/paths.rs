//! Windows paths, which have many spellings.

pub const PROFILE: &str = r"C:\Users\flakeline";
pub(super) const VARIABLES: [(&str, &str); 8] = [
    ("ProgramData", r"C:\ProgramData"),
    ("ProgramFiles", r"C:\Program Files"),
    ("SystemDrive", "C:"),
    ("SystemRoot", r"C:\Windows"),
    ("TEMP", r"C:\Users\flakeline\AppData\Local\Temp"),
    ("TMP", r"C:\Users\flakeline\AppData\Local\Temp"),
    ("USERPROFILE", PROFILE),
    ("windir", r"C:\Windows"),
];

/// With `~` and each known `%VARIABLE%` filled in.
pub fn expanded(path: &str) -> String {
    let mut path = match path.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('\\') => format!("{PROFILE}{rest}"),
        _ => path.to_owned(),
    };
    for (name, value) in VARIABLES {
        if let Some(at) = path.to_ascii_lowercase().find(&format!("%{}%", name.to_ascii_lowercase())) {
            path.replace_range(at..at + name.len() + 2, value);
        }
    }
    path
}

/// The one spelling that a host's files are kept under.
pub fn key(path: &str) -> String {
    let path = expanded(path).to_lowercase();
    path.split(['\\', '/']).filter(|part| !["", "."].contains(part)).collect::<Vec<_>>().join("/")
}

pub(super) fn last_part(path: &str) -> &str {
    path.rsplit(['\\', '/']).find(|part| !part.is_empty()).unwrap_or_default()
}

/// Whether every host has it.
pub(super) fn is_standard_folder(path: &str) -> bool {
    let above = format!("{}/", key(path));
    VARIABLES.iter().any(|(_, folder)| format!("{}/", key(folder)).starts_with(&above))
}
