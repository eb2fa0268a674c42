use ggml::ops::window;

use super::harness::*;

cases![win_part, win_unpart, get_rel_pos, add_rel_pos];

/// The shapes of an image and of its windows.
fn shapes(d: &Draw) -> [Shape; 2] {
    let (image @ [channels, width, height, _], side) = ([d.size(5, 60), d.size(9, 40), d.size(9, 40), 1], d.int(1..8));
    [image, [channels, side, side, width.div_ceil(side) * height.div_ceil(side)]]
}

fn win_part(d: &Draw) -> Result<Check> {
    let [image @ [_, width, height, _], windows @ [_, side, ..]] = shapes(d);
    let (a, across) = (d.typed(d.any_type(), image), width.div_ceil(side));
    d.expect_within(0.0, window::win_part(d.ctx, a, side as i32)?, move |v| {
        Array::from_fn(windows, |[c, x, y, number]| {
            let (x, y) = (number % across * side + x, number / across * side + y);
            if x < width && y < height { v[a][[c, x, y, 0]] } else { 0.0 }
        })
    })
}

fn win_unpart(d: &Draw) -> Result<Check> {
    let [image @ [_, width, height, _], windows @ [_, side, ..]] = shapes(d);
    let (a, across) = (d.typed(d.any_type(), windows), width.div_ceil(side));
    d.expect_within(0.0, window::win_unpart(d.ctx, a, width as i32, height as i32, side as i32)?, move |v| {
        Array::from_fn(image, |[c, x, y, _]| v[a][[c, x % side, y % side, y / side * across + x / side]])
    })
}

fn get_rel_pos(d: &Draw) -> Result<Check> {
    let (width, side) = (d.size(9, 80), d.size(6, 30));
    let a = d.typed(d.any_type(), [width, 2 * side - 1, 1, 1]);
    d.expect_within(0.0, window::get_rel_pos(d.ctx, a, side as i32, side as i32)?, move |v| {
        Array::from_fn([width, side, side, 1], |[i, key, query, _]| v[a][[i, query + side - 1 - key, 0, 0]])
    })
}

fn add_rel_pos(d: &Draw) -> Result<Check> {
    let terms @ [side, width, height, heads] = [d.size(5, 14), d.size(4, 12), d.size(4, 12), d.size(3, 3)];
    let (a, by_column, by_row) = (d.float([side * side, width * height, heads, 1]), d.float(terms), d.float(terms));
    d.expect(window::add_rel_pos(d.ctx, a, by_column, by_row, d.placement())?, move |v| {
        Array::from_fn(a.shape(), |i @ [key, query, head, _]| {
            let term = |of: TensorRef, index| v[of][[index, query % width, query / width, head]];
            v[a][i] + term(by_column, key % side) + term(by_row, key / side)
        })
    })
}
