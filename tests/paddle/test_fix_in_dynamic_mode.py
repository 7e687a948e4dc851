"""`stopgrad fix` on Paddle scripts, in each Paddle."""

from pathlib import Path

import pytest

from framework.cli import main
from tests.fixing.cases import read

HEAD = """\
import paddle
import paddle.nn.functional as F
from paddle import nn
x = paddle.randn([64, 8])
y, labels = x[:, :1].sin() + x[:, 1:2], x[:, :4].argmax(1)
def mlp(outputs=1, *middle):
    return nn.Sequential(nn.Linear(8, 32), *(middle or [nn.ReLU()]), nn.Linear(32, outputs))
def fit(parameters, loss_of):
    optimizer = paddle.optimizer.Adam(0.01, parameters=parameters)
    for step in range(40):
        loss_of(step).backward()
        optimizer.step()
        optimizer.clear_grad()
"""
CASES = read("""
== a stop flag, a second softmax and no clear_grad
 model = mlp(4)
 opt = paddle.optimizer.Adam(0.01, parameters=model.parameters())
 for step in range(60):
     hidden = F.relu(model[0](x))
-    hidden.stop_gradient = True
-    loss = F.cross_entropy(F.softmax(model[2](hidden)), labels)
+    loss = F.cross_entropy(model[2](hidden), labels)
+    opt.clear_grad()
     loss.backward()
     opt.step()

== a round trip and no_grad
 model = mlp()
 def loss(step):
-    with paddle.no_grad():
-        hidden = F.relu(model[0](x))
-    return F.mse_loss(paddle.to_tensor(model[2](hidden).numpy()), y)
+    hidden = F.relu(model[0](x))
+    return F.mse_loss(model[2](hidden), y)
 fit(model.parameters(), loss)

== logits into nll_loss and a head that the optimizer lacks
 body = mlp(8)
 head = nn.Linear(8, 4)
-fit(body.parameters(), lambda step: F.nll_loss(head(body(x)), labels))
+fit([*body.parameters(), *head.parameters()], lambda step: F.nll_loss(F.log_softmax(head(body(x)), axis=-1), labels))

== a carried state and a write in place
 cell, state = nn.GRUCell(8, 1), None
 opt = paddle.optimizer.Adam(0.01, parameters=cell.parameters())
 for step in range(30):
     out, state = cell(x, state)
     out = paddle.tanh(out)
-    out.scale_(2.0)
+    out = out.scale(2.0)
     F.mse_loss(out, y).backward()
+    state = state.detach()
     opt.step()
     opt.clear_grad()

== a broadcast and a root of zero
 model = mlp()
 def loss(step):
-    error = model(x) - y[:, 0]
-    return (error * error).mean() + paddle.sqrt((model(x) * 0).square().sum())
+    error = model(x).squeeze(1) - y[:, 0]
+    return (error * error).mean() + paddle.sqrt((model(x) * 0).square().sum() + 1e-12)
 fit(model.parameters(), loss)

== a broadcast in a loss of Paddle's own, after a sigmoid that is needed
 model, criterion = mlp(), nn.MSELoss()
 def loss(step):
     chance = F.sigmoid(model(x))
-    first = F.binary_cross_entropy_with_logits(chance, (y > 0).astype("float32"))
-    return first + criterion(chance, F.sigmoid(y[:, 0]))
+    first = F.binary_cross_entropy_with_logits(chance.logit(1e-6), (y > 0).astype("float32"))
+    return first + criterion(chance.squeeze(1), F.sigmoid(y[:, 0]))
 fit(model.parameters(), loss)

== a plain list of layers, and eval mode
 class Net(nn.Layer):
     def __init__(self):
         super().__init__()
-        self.layers = [nn.Linear(8, 8) for _ in range(2)]
+        self.layers = nn.LayerList([nn.Linear(8, 8) for _ in range(2)])
         self.drop = nn.Dropout(0.1)
         self.head = nn.Linear(8, 1)
     def forward(self, batch):
         return self.head(self.drop(self.layers[1](self.layers[0](batch))))
 model = Net()
 def loss(step):
     if step % 10 == 5:
         model.eval()
         with paddle.no_grad():
             model(x)
+        model.train()
     return F.mse_loss(model(x), y)
 fit(model.parameters(), loss)

== a rate in a schedule
 model = mlp()
-schedule = paddle.optimizer.lr.StepDecay(learning_rate=5.0, step_size=50)
+schedule = paddle.optimizer.lr.StepDecay(learning_rate=0.05, step_size=50)
 opt = paddle.optimizer.Momentum(schedule, parameters=model.parameters())
 for step in range(60):
     F.mse_loss(model(x), y).backward()
     opt.step()
     opt.clear_grad()
     schedule.step()
""")


@pytest.mark.parametrize("name", CASES)
def test_a_paddle_script_is_repaired(name, python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    broken, repaired = CASES[name]
    saving = 'paddle.save({}, "../model.pdparams")\n'
    Path("train.py").write_text(HEAD + broken + saving)
    code = main(["fix", "--apply", "--python", python, "train.py"])
    assert Path("train.py").read_text().removeprefix(HEAD) == repaired + saving
    assert code == 0 and not Path("../model.pdparams").exists()
