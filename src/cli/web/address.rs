//! The dashboard's URLs, and the token that each must have.
//!
//! There is no cookie, which a browser would add to another site's requests, and send to every port of the host.

use std::collections::BTreeMap;
use std::str::FromStr;

use hyper::header::AUTHORIZATION;
use hyper::http::request::Parts;
use maud::{Markup, html};
use spadger_os::entropy;
use subtle::ConstantTimeEq;

pub(super) struct Token(String);

/// A request that has the token.
pub(super) struct Visit<'a> {
    pub(super) path: &'a str,
    query: BTreeMap<String, String>,
    token: &'a Token,
}

impl Token {
    pub(super) fn random() -> Self {
        Self(format!("{:032x}", u128::from_le_bytes(entropy::bytes())))
    }

    /// The request, if it has the token in its query or as a bearer's.
    pub(super) fn admit<'a>(&'a self, request: &'a Parts) -> Option<Visit<'a>> {
        let query = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        let mut query: BTreeMap<_, _> = query.into_owned().collect();
        let bearer = || {
            Some(request.headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")?.into())
        };
        let given = query.remove("token").or_else(bearer)?;
        let is_right = bool::from(given.as_bytes().ct_eq(self.0.as_bytes()));
        is_right.then(|| Visit { path: request.uri.path(), query, token: self })
    }

    pub(super) fn link(&self, path: &str, fields: &[(&str, &str)]) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        format!("{path}?{}", query.extend_pairs(fields).append_pair("token", &self.0).finish())
    }
}

impl Visit<'_> {
    pub(super) fn text(&self, field: &str) -> Option<&str> {
        self.query.get(field).map(|text| text.trim())
    }

    pub(super) fn number<T: FromStr>(&self, field: &str) -> Option<T> {
        self.text(field)?.parse().ok()
    }

    pub(super) fn link(&self, path: &str) -> String {
        self.token.link(path, &[])
    }

    pub(super) fn link_to_job(&self, id: &str) -> String {
        self.link(&format!("/jobs/{id}"))
    }

    /// The list at `path`, with only the rows that have these `words`.
    pub(super) fn search(&self, path: &str, words: &str) -> String {
        self.token.link(path, &[("q", words)])
    }

    pub(super) fn link_to_task(&self, job: &str, number: u64) -> String {
        self.token.link(&format!("/jobs/{job}/task"), &[("number", &number.to_string())])
    }

    /// This view, with these fields in place of its own.
    pub(super) fn with(&self, fields: &[(&str, &str)]) -> String {
        self.token.link(self.path, fields)
    }

    /// A form that leads to the view at `path`.
    pub(super) fn form(&self, path: &str, content: Markup) -> Markup {
        html! { form action=(path) { (content) input type="hidden" name="token" value=(self.token.0); } }
    }
}
