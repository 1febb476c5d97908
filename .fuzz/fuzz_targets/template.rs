//! Any command line is refused, or makes a command of any values.

#![no_main]

use spadger_run::{Item, Pattern, Spellings, Style, Syntax, Template};

libfuzzer_sys::fuzz_target!(|input: ([bool; 3], [&[u8]; 2], &[u8])| {
    let ([literal, repeats_words, fills], values, line) = input;
    let syntax = Syntax::new(&Spellings::default(), Vec::new(), Some(values.len()));
    let item = Item::new(1, values.map(<[u8]>::to_vec).into());
    let style = Style { literal, repeats_words, fills, ..Style::default() };
    if let Ok(template) = Template::new(&[line], style, &syntax, |_| false) {
        let _ = (template.launch(&item), template.display(&item));
    }
    let _ = Pattern::new(line, &syntax);
});
