name: closed_form
_target_: tempolab.saliency.fit.methods.ClosedForm
ridge: 1.0
sequences: 20000
